# What `cmake --install` installs, and the Debian package of the same.

set_target_properties(trainctl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS trainctl)
install(DIRECTORY experiments plugins DESTINATION ${CMAKE_INSTALL_DATADIR}/trainctl USE_SOURCE_PERMISSIONS
        PATTERN results EXCLUDE)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The trainctl project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "Trains ResNet, DenseNet and SqueezeNet on CPUs or GPUs, on one host or many,
and measures what gradient compression and more devices gain and cost.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)

# dpkg-shlibdeps names Debian's libraries, but it cannot see mpirun.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(HAVE_MPI)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "python3-numpy, librsvg2-bin")
# The executable opens NVIDIA's libraries only when it has a card, so one package serves hosts with and without.
if(HAVE_CUDA)
  string(APPEND CPACK_DEBIAN_PACKAGE_SUGGESTS ", libcudnn9-cuda-${CUDAToolkit_VERSION_MAJOR}, libnccl2"
    ", libcublas-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}")
  if(NOT TRAINCTL_ALL_GPUS)
    string(APPEND CPACK_PACKAGE_DESCRIPTION "\nThis build has machine code for only some GPUs.")
  endif()
else()
  string(APPEND CPACK_PACKAGE_DESCRIPTION "\nThis build is for CPUs alone.")
endif()
include(CPack)
