// RUN: clathe-opt %s -p share-buffers --split-input-file | filecheck %s

// A result is written straight to its output, through a transpose. Unused inputs stay.
// CHECK-LABEL: buf.input key="through_view"
// CHECK-NEXT: buf.input key="unused"
// CHECK-NEXT: %t = buf.output key="y" : !buf.memory<f32[3, 2]>
// CHECK-NEXT: %a = buf.view %t index=[at 1<0:2>, at 0<0:1>] : !buf.memory<f32[2, 3]>
// CHECK-NEXT: buf.launch %x, %a writes=1 label="soft" from ["soft", "turn"]
// CHECK-NOT: buf.launch
nn.graph inputs=["through_view", "unused"] (%x: !nn.tensor<f32[2, 3]>, %u: !nn.tensor<f32[1]>) {
  %a = nn.softmax %x axes=[1] from ["soft"] : !nn.tensor<f32[2, 3]>
  %t = nn.transpose %a permutation=[1, 0] from ["turn"] : !nn.tensor<f32[3, 2]>
  nn.output %t names=["y"]
}

// -----

// What cannot be placed is copied, and labels stay unique.
// CHECK-LABEL: buf.input key="copied_outputs"
// CHECK: label="reorder" reason="the value is an input"
// CHECK: label="reorder_1" reason="the value is a constant"
// CHECK: label="softmax"
// CHECK: label="reorder_2" reason="the value already lies in an output"
// CHECK: label="reorder_3" reason="the value is a slice"
nn.graph inputs=["copied_outputs"] (%x: !nn.tensor<f32[4]>) {
  %c = nn.constant data=f32[1] [1.0] : !nn.tensor<f32[1]>
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[4]>
  %s = nn.slice %a starts=[1] steps=[1] : !nn.tensor<f32[2]>
  nn.output %x, %c, %a, %a, %s names=["x", "c", "a", "again", "s"]
}

// -----

// Parts are written into nested concats at any batch size, and other users read them there.
// CHECK-LABEL: buf.input key="nested"
// CHECK-NEXT: %outer = buf.output
// CHECK-NEXT: %a = buf.view %outer index=[at 0<0:3>, at 1<0:1> + 2]
// CHECK-NEXT: buf.launch %x, %a
// CHECK: %b = buf.view %outer index=[at 0<0:3>, at 1<0:1> + 4]
// CHECK-NEXT: buf.launch %a, %b
// CHECK: %c = buf.view %outer index=[at 0<0:3>, at 1<0:1>]
// CHECK-NEXT: buf.launch %a, %c
// CHECK-NOT: buf.launch
nn.graph inputs=["nested"] (%x: !nn.tensor<f32[n<1:4>, 2]>) {
  %a = nn.softmax %x axes=[1] : !nn.tensor<f32[n<1:4>, 2]>
  %b = nn.softmax %a axes=[1] : !nn.tensor<f32[n<1:4>, 2]>
  %c = nn.softmax %a axes=[0] : !nn.tensor<f32[n<1:4>, 2]>
  %inner = nn.concat %a, %b axis=1 : !nn.tensor<f32[n<1:4>, 4]>
  %outer = nn.concat %c, %inner axis=1 : !nn.tensor<f32[n<1:4>, 6]>
  nn.output %outer names=["y"]
}

// -----

// A prefix of a later concat is a view of it.
// CHECK-LABEL: buf.input key="prefix"
// CHECK-NOT: reason
// CHECK: %two = buf.view %three index=[at 0<0:3>] : !buf.memory<f32[4]>
// CHECK-NOT: reason
nn.graph inputs=["prefix"] (%x: !nn.tensor<f32[2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2]>
  %b = nn.softmax %a axes=[0] : !nn.tensor<f32[2]>
  %two = nn.concat %a, %b axis=0 : !nn.tensor<f32[4]>
  %c = nn.softmax %two axes=[0] : !nn.tensor<f32[4]>
  %three = nn.concat %a, %b, %c axis=0 : !nn.tensor<f32[8]>
  nn.output %three names=["y"]
}

// -----

// Parts in another order do not lie side by side.
// CHECK-LABEL: buf.input key="not_a_prefix"
// CHECK: %two = buf.alloc reason="it is written in parts"
// CHECK: label="join" reason="the value already lies in a concat"
// CHECK: label="join_1" reason="the value already lies in a concat"
nn.graph inputs=["not_a_prefix"] (%x: !nn.tensor<f32[2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2]>
  %b = nn.softmax %a axes=[0] : !nn.tensor<f32[2]>
  %two = nn.concat %b, %a axis=0 from ["join"] : !nn.tensor<f32[4]>
  %c = nn.softmax %two axes=[0] : !nn.tensor<f32[4]>
  %three = nn.concat %a, %b, %c axis=0 : !nn.tensor<f32[8]>
  nn.output %three names=["y"]
}

// -----

// A part that is wanted twice, or is stored as another type, is copied.
// CHECK-LABEL: buf.input key="copied_parts"
// CHECK: reason="the value already lies in a concat"
// CHECK: reason="the value is stored as another type"
nn.graph inputs=["copied_parts"] (%x: !nn.tensor<f32[2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2]>
  %h = nn.softmax %x axes=[0] : !nn.tensor<f16[2]>
  %c = nn.concat %a, %a, %h axis=0 : !nn.tensor<f32[6]>
  nn.output %c names=["y"]
}

// -----

// A result with a halo is a whole root: it may be an output, but not part of a concat.
// CHECK-LABEL: buf.input key="halo"
// CHECK: buf.launch %x, %a writes=1 label="softmax"
// CHECK: %b = buf.alloc
// CHECK: reason="a scatter or a halo needs memory of its own"
// CHECK: %c writes=1 label="reorder_2" reason="a halo cannot be written in parts"
nn.graph inputs=["halo"] (%x: !nn.tensor<f32[2], "a[1,1]">) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2], "a[1,1]">
  %b = nn.softmax %a axes=[0] : !nn.tensor<f32[2], "a[1,1]">
  %c = nn.concat %b, %x axis=0 : !nn.tensor<f32[4], "a[1,1]">
  nn.output %a, %c names=["a", "c"] layouts=["a[1,1]", "a[1,1]"]
}

// -----

// So is a scatter's result, which takes over no operand either.
// CHECK-LABEL: buf.input key="scatter"
// CHECK: %s = buf.alloc reason=
// CHECK: reason="a scatter or a halo needs memory of its own"
nn.graph inputs=["scatter", "i"] (%x: !nn.tensor<f32[4]>, %i: !nn.tensor<i32[4]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[4]>
  %s = nn.scatter %a, %i, %x axis=0 : !nn.tensor<f32[4]>
  %y = nn.reshape %s : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// An empty launch and an unused constant go, and leave their names. A group's choices stay.
// CHECK-LABEL: buf.input key="empty"
// CHECK-NOT: buf.constant
// CHECK: label="z" implementation="rows" schedule=[lanes = 4] from ["a", "idle", "none", "z"]
// CHECK-NOT: buf.launch
nn.graph inputs=["empty", "e"] (%x: !nn.tensor<f32[4]>, %e: !nn.tensor<f32[0]>) {
  %c = nn.constant data=f32[1] [1.0] from ["idle"] : !nn.tensor<f32[1]>
  %n = nn.softmax %e axes=[0] from ["none"] : !nn.tensor<f32[0]>
  %y = nn.fused %x implementation="rows" schedule=[lanes = 4] from ["a", "z"] (%0: !nn.tensor<f32[4]>) {
    %1 = nn.softmax %0 axes=[0] from ["z"] : !nn.tensor<f32[4]>
    nn.yield %1
  } : !nn.tensor<f32[4]>
  nn.output %y, %n names=["y", "n"]
}

// -----

// Without sharing, parts are copied and nothing is written in place.
// CHECK-LABEL: buf.input key="disabled"
// CHECK: %b = buf.alloc reason="sharing is disabled"
// CHECK: label="reorder" reason="sharing is disabled"
builtin.module attributes {nn.disable = #nn.texts<["sharing"]>} {
  nn.graph inputs=["disabled"] (%x: !nn.tensor<f32[2]>) {
    %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2]>
    %b = nn.map %a (%p: f32) {
      %r = arith.negf %p : f32
      nn.yield %r
    } : !nn.tensor<f32[2]>
    %c = nn.concat %b, %x axis=0 : !nn.tensor<f32[4]>
    nn.output %c names=["y"]
  }
}
