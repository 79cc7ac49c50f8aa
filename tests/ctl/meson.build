foreach network : ['ferry', 'other']
  shared_module('named-' + network, 'named_plugin.c', c_args: '-DNETWORK="@0@"'.format(network))
endforeach
