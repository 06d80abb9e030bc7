trainctl_library(comm SOURCES group.cpp host.cpp measure_link.cpp message_reductions.cpp transport.cpp USES os)

if(HAVE_MPI)
  target_sources(trainctl_comm PRIVATE mpi_reductions.cpp mpi_transport.cpp)
  target_link_libraries(trainctl_comm PRIVATE MPI::MPI_C)
  target_compile_definitions(trainctl_comm PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
else()
  target_sources(trainctl_comm PRIVATE mpi_absent.cpp)
endif()
