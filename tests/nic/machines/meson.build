foreach name : ['dgx', 'ib', 'ib-rails', 'roce', 'roce-rails']
  configure_file(input: name + '.ini', output: name + '.ini', copy: true)
endforeach
