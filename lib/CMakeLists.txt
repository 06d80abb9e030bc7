foreach(folder core graph backend plan optim compress dist train explain bench report experiment)
  add_subdirectory(${folder})
endforeach()
