fabric = declare_dependency(include_directories: root)
