! Mapping bugs in Fortran and their correct twins; cases.h explains the comments.
module state
  implicit none
  real(8) :: viscosity = 1
  !$omp declare target(viscosity)
contains
  ! @bug section_too_short out-of-bounds a
  subroutine section_too_short(n)
    integer :: n, i
    real(8) :: a(101)
    a = 1
    !$omp target teams distribute parallel do map(tofrom: a(1:100)) ! @mapped
    do i = 1, n
      a(i) = 2 * a(i) ! @access
    end do
  end

  ! @bug from_for_tofrom uninitialized a
  subroutine from_for_tofrom(n)
    integer :: n, i
    integer, allocatable :: a(:)
    allocate(a(n), source=0)
    !$omp target map(from: a) ! @mapped
    do i = 1, n
      a(i) = a(i) + i ! @access
    end do
    !$omp end target
  end

  ! @bug section_never_sent uninitialized p
  subroutine section_never_sent(n)
    integer :: n, total
    integer, pointer :: p(:)
    allocate(p(n), source=1)
    !$omp target data map(from: p(1:n)) ! @mapped
    !$omp target map(from: total)
    total = p(n) ! @access
    !$omp end target
    !$omp end target data
  end

  ! @bug missing_update_to stale-on-device a
  subroutine missing_update_to(n)
    integer :: n
    real, allocatable :: a(:)
    real :: last
    allocate(a(n), source=1.0)
    !$omp target enter data map(to: a) ! @mapped
    a(n) = 2
    !$omp target map(from: last)
    last = a(n) ! @access
    !$omp end target
    !$omp target exit data map(delete: a)
  end

  ! @bug missing_update_from stale-on-host a
  subroutine missing_update_from(n)
    integer :: n, i
    real(8), allocatable :: a(:)
    allocate(a(100 * n), source=0d0)
    !$omp target data map(tofrom: a) ! @mapped
    !$omp target teams distribute parallel do
    do i = 1, 100 * n
      a(i) = i
    end do
    print *, a(50 * n) ! @access
    !$omp end target data
  end

  ! @bug module_variable stale-on-device viscosity
  subroutine module_variable
    real(8) :: seen
    viscosity = 2
    !$omp target map(from: seen)
    seen = viscosity ! @access
    !$omp end target
  end

  subroutine relax(u, v)
    real(8) :: u(:, :), v(:, :)
    integer :: i, j
    !$omp target teams distribute parallel do collapse(2)
    do j = 2, size(u, 2) - 1
      do i = 2, size(u, 1) - 1
        v(i, j) = (u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1)) / 4
      end do
    end do
  end

  ! @right solver
  subroutine solver(n)
    integer :: n, step
    real(8), allocatable :: u(:, :), v(:, :)
    allocate(u(n, n), v(n, n), source=1d0)
    !$omp target enter data map(to: u, v)
    do step = 1, 10
      call relax(u, v)
      call relax(v, u)
      if (size(u) /= n * n) error stop
    end do
    !$omp target exit data map(from: u) map(delete: v)
    if (u(n / 2, n / 2) /= 1) error stop
  end
end

program cases
  use state
  character(40) :: name
  call get_command_argument(1, name)
  n = 100 + command_argument_count()
  select case (name)
  case ('section_too_short'); call section_too_short(n)
  case ('from_for_tofrom'); call from_for_tofrom(n)
  case ('section_never_sent'); call section_never_sent(n)
  case ('missing_update_to'); call missing_update_to(n)
  case ('missing_update_from'); call missing_update_from(n)
  case ('module_variable'); call module_variable
  case ('solver'); call solver(n)
  case default; error stop 'there is no such case'
  end select
end
