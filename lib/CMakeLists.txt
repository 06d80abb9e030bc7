foreach(folder core graph backend plan optim compress dist train explain report experiment)
  add_subdirectory(${folder})
endforeach()
