program stops
  print '(a)', 'before'
  !$omp target
  stop 3
  !$omp end target
  print '(a)', 'after'
end program
