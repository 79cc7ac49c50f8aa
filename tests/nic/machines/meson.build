foreach name : ['dgx', 'ib', 'ib-rails', 'p4d', 'p5', 'p5en', 'roce', 'roce-rails']
  configure_file(input: name + '.ini', output: name + '.ini', copy: true)
endforeach
