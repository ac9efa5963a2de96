# What cmake --install puts under its prefix. The programs find one another and the CUDA module by
# their real paths, so they share a folder of their own, and bin/ has links.
set(programs thaw thaw-server thaw-worker)
install(TARGETS ${programs} DESTINATION lib/thaw)
if(TARGET thaw-cuda)
  set_property(TARGET thaw-cuda PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS thaw-cuda DESTINATION lib/thaw)
endif()
set(staging ${PROJECT_BINARY_DIR}/install)
file(MAKE_DIRECTORY ${staging})
foreach(program ${programs})
  file(CREATE_LINK ../lib/thaw/${program} ${staging}/${program} SYMBOLIC)
  install(FILES ${staging}/${program} DESTINATION bin)
endforeach()

install(FILES ${staging}/bash DESTINATION share/bash-completion/completions RENAME thaw)
install(FILES ${staging}/fish DESTINATION share/fish/vendor_completions.d RENAME thaw.fish)

install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/thaw)
install(DIRECTORY docs DESTINATION share/doc/thaw)
install(DIRECTORY deploy/slurm deploy/systemd DESTINATION share/doc/thaw/deploy)
