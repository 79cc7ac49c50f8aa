broken_libraries = []
foreach name : ['fabric', 'ibverbs']
  broken_libraries += shared_library(name, 'broken.c', soversion: '1')
endforeach
