foreach(folder core graph backend plan optim compress dist train experiment)
  add_subdirectory(${folder})
endforeach()
