foreach(folder core graph backend plan optim compress dist train explain experiment)
  add_subdirectory(${folder})
endforeach()
