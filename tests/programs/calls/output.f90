! Output and endings from regions. Built without OpenMP, it gives what they must equal.
program output
  implicit none
  character(16) :: ending
  integer :: i, which, status, grid(3, 4)
  real(8) :: line(5)

  call get_command_argument(1, ending)
  which = findloc([character(16) :: 'stop', 'error', 'text', 'abort', 'crowd', 'format'], ending, 1)
  grid = reshape([(i * i, i = 1, 12)], shape(grid))
  line = [(1d0 / i, i = 1, 5)]
  open (20, status='scratch')

  print *, 'before'
  !$omp target map(to: grid, line) map(from: status)
  call show(grid, line, status)
  !$omp end target
  rewind (20)
  read (20, *) i
  print *, 'after', i, status /= 0

  if (which == 5) then
    !$omp target teams distribute parallel do
    do i = 1, 500
      write (*, '(a, i4, a, i7)') 'item', i, ' has', i * i
    end do
  end if

  !$omp target map(to: which)
  write (*, '(a)', advance='no') 'last words'
  if (which == 1) stop 3
  if (which == 2) error stop 4
  if (which == 3) stop 'enough'
  if (which == 4) call abort()
  if (which == 6) write (*, '(i4)') 'text'
  !$omp end target

contains

  subroutine show(grid, line, status)
    !$omp declare target
    integer, intent(in) :: grid(:, :)
    real(8), intent(in) :: line(:)
    integer, intent(out) :: status
    character(8) :: word

    print *, 'scalars', 1_1, -2_2, 3, 4000000000_8, 1.5, 2.25d0, (1.0, -2.0), (3d0, 4d0), .true.
    print *, grid
    print '(3i5)', grid(3:1:-2, 2:4), grid(1:0, 1)
    write (*, '(5f8.3)', decimal='comma') line
    print *, [.true., .false.], ['ab', 'cd'], line(::2)
    write (word, '(i3)') grid(2, 2)
    write (*, '(a, "|")', advance='no') word
    print '(l2)', grid(1, 1) > 1
    write (20, *) sum(grid)
    write (*, '(i4)', iostat=status) 'text'
  end subroutine

end program
