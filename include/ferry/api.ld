/* Links libferry-api.so if the program calls it. clang would pass a plain -l on to the device's link as well. */
INPUT(AS_NEEDED(-lferry-api))
