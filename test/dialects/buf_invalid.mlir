// RUN: clathe-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: launch 'early' reads operand 0 before it is written
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %y = buf.output key="y" : !buf.memory<f32[4]>
  buf.launch %a, %y writes=1 label="early" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %x, %a writes=1 label="late" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'all' reads operand 0 before it is written
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %h = buf.view %x index=[at 0<0:1>] : !buf.memory<f32[2]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %y = buf.output key="y" : !buf.memory<f32[4]>
  %v = buf.view %a index=[at 0<0:1>] : !buf.memory<f32[2]>
  buf.launch %h, %v writes=1 label="half" (%0: !nn.tensor<f32[2]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[2]>
    nn.yield %1
  }
  buf.launch %a, %y writes=1 label="all" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'again' writes an element for the second time
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %h = buf.view %x index=[at 0<0:1>] : !buf.memory<f32[2]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %v = buf.view %a index=[at 0<0:1>] : !buf.memory<f32[2]>
  %w = buf.view %a index=[at 0<0:1> + 1] : !buf.memory<f32[2]>
  buf.launch %h, %v writes=1 label="once" (%0: !nn.tensor<f32[2]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[2]>
    nn.yield %1
  }
  buf.launch %h, %w writes=1 label="again" (%0: !nn.tensor<f32[2]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[2]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'stretched' writes an element for the second time
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %h = buf.view %x index=[at 0<0:1>] : !buf.memory<f32[2]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %v = buf.view %a index=[0] : !buf.memory<f32[2]>
  buf.launch %h, %v writes=1 label="stretched" (%0: !nn.tensor<f32[2]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[2]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'back' writes to a buf.input
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  buf.launch %x, %x writes=1 label="back" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'over' writes to a buf.constant
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %c = buf.constant data=f32[4] splat 1.0 : !buf.memory<f32[4]>
  buf.launch %x, %c writes=1 label="over" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: output 'y' is not written in full
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %h = buf.view %x index=[at 0<0:1>] : !buf.memory<f32[2]>
  %y = buf.output key="y" : !buf.memory<f32[4]>
  %v = buf.view %y index=[at 0<0:1> * 2] : !buf.memory<f32[2]>
  buf.launch %h, %v writes=1 label="even" (%0: !nn.tensor<f32[2]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[2]>
    nn.yield %1
  }
}

// -----

// CHECK: a view of f32[n<1:2>] leaves its base, f32[4]
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %v = buf.view %x index=[at 0<0:1> + n<1:2> + 3] : !buf.memory<f32[n<1:2>]>
}

// -----

// CHECK: a view of f32[2] leaves its base, f32[4]
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %v = buf.view %x index=[at 0<0:1> + 3] : !buf.memory<f32[2]>
}

// -----

// CHECK: a view's index names an axis that the view does not have
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %v = buf.view %x index=[at 1<0:1>] : !buf.memory<f32[2]>
}

// -----

// CHECK: offset 64 is not aligned to 128
buf.program arena_bytes=256 () {
  %a = buf.alloc offset=64 : !buf.memory<f32[4]>
}

// -----

// CHECK: offset 256 leaves the arena
buf.program arena_bytes=256 () {
  %a = buf.alloc offset=256 : !buf.memory<f32[4]>
}

// -----

// CHECK: an allocation has no offset
buf.program arena_bytes=256 () {
  %a = buf.alloc : !buf.memory<f32[4]>
}

// -----

// CHECK: the allocations at offsets 0 and 0 overlap, and both are live in launch 'second'
buf.program arena_bytes=256 () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %a = buf.alloc offset=0 : !buf.memory<f32[4]>
  %b = buf.alloc offset=0 : !buf.memory<f32[4]>
  buf.launch %x, %a writes=1 label="first" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %a, %b writes=1 label="second" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: the allocations at offsets 0 and 128 overlap, and both are live in launch 'inside'
buf.program arena_bytes=256 () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %a = buf.alloc offset=0 : !buf.memory<f32[64]>
  %v = buf.view %a index=[at 0<0:3>] : !buf.memory<f32[4]>
  %b = buf.alloc offset=128 : !buf.memory<f32[4]>
  buf.launch %x, %v writes=1 label="first" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %v, %b writes=1 label="inside" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'second' overwrites an allocation that is used later
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %y = buf.output key="y" : !buf.memory<f32[4]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %b = buf.alloc %a : !buf.memory<f32[4]>
  buf.launch %x, %a writes=1 label="first" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %a, %b writes=1 label="second" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %a, %y writes=1 label="third" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'rows' overwrites an allocation that it does not read pointwise
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %b = buf.alloc %a : !buf.memory<f32[4]>
  buf.launch %x, %a writes=1 label="first" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %a, %b writes=1 label="rows" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.softmax %0 axes=[0] : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'reverse' overwrites an allocation that it does not read pointwise
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %b = buf.alloc %a : !buf.memory<f32[4]>
  %v = buf.view %a index=[3 - at 0<0:3>] : !buf.memory<f32[4]>
  buf.launch %x, %a writes=1 label="first" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %v, %b writes=1 label="reverse" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: only an allocation in use can take over, or be taken over
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %b = buf.alloc %x : !buf.memory<f32[4]>
  buf.launch %x, %b writes=1 label="first" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'update' writes state that it does not read pointwise
buf.program () {
  %s = buf.state key="s" initial=f32[4] splat 0.0 : !buf.memory<f32[4]>
  buf.launch %s, %s writes=1 label="update" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.softmax %0 axes=[0] : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: launch 'inner' must write a whole root
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %a = buf.alloc : !buf.memory<f32[4], "a[1,1]">
  %v = buf.view %a index=[at 0<0:3>] : !buf.memory<f32[4]>
  buf.launch %x, %v writes=1 label="inner" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}

// -----

// CHECK: a label is repeated
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[4]>
  %a = buf.alloc : !buf.memory<f32[4]>
  %b = buf.alloc : !buf.memory<f32[4]>
  buf.launch %x, %a writes=1 label="same" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
  buf.launch %x, %b writes=1 label="same" (%0: !nn.tensor<f32[4]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[4]>
    nn.yield %1
  }
}
