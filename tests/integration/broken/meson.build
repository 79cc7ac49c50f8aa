# No test lists these in `depends`: meson would put them on its daemons' library path too.
foreach name : ['fabric', 'ibverbs']
  shared_library(name, 'broken.c', soversion: '1')
endforeach
