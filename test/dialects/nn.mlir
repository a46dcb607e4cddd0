// RUN: clathe-opt %s | clathe-opt | filecheck %s
// RUN: clathe-opt %s --print-op-generic | clathe-opt | filecheck %s

// Constants keep infinities and the sign of zero; state lasts between runs.
nn.graph inputs=[] () {
  %0 = nn.constant data=f32[3] [-inf, -0.0, 1.5] : !nn.tensor<f32[3]>
  %1 = nn.state key="sum" initial=f32[3] [0.0, 0.0, 0.0] : !nn.tensor<f32[3]>
  nn.assign %0 key="sum"
  nn.output %1 names=["y"]
}
// CHECK:      nn.graph inputs=[] () {
// CHECK-NEXT:   %{{\d+}} = nn.constant data=f32[3] [-inf, -0.0, 1.5] : !nn.tensor<f32[3]>
// CHECK-NEXT:   %{{\d+}} = nn.state key="sum" initial=f32[3] [0.0, 0.0, 0.0] : !nn.tensor<f32[3]>
// CHECK-NEXT:   nn.assign %{{\d+}} key="sum"
// CHECK-NEXT:   nn.output %{{\d+}} names=["y"]

// Elementwise work, with a stretched operand and a source name.
nn.graph inputs=["x", "b"] (%x: !nn.tensor<f16[n<1:8>, 4]>, %b: !nn.tensor<f32[1, 4]>) {
  %y = nn.map %x, %b from ["add"] (%p: f32, %q: f32) {
    %sum = arith.addf %p, %q : f32
    nn.yield %sum
  } : !nn.tensor<f16[n<1:8>, 4]>
  nn.output %y names=["y"]
}
// CHECK:      nn.graph inputs=["x", "b"] (%x: !nn.tensor<f16[n<1:8>, 4]>, %b: !nn.tensor<f32[1, 4]>) {
// CHECK-NEXT:   %y = nn.map %x, %b from ["add"] (%p: f32, %q: f32) {
// CHECK-NEXT:     %sum = arith.addf %p, %q : f32
// CHECK-NEXT:     nn.yield %sum
// CHECK-NEXT:   } : !nn.tensor<f16[n<1:8>, 4]>
// CHECK-NEXT:   nn.output %y names=["y"]

// The general op, with a size, a loop and a checked load.
nn.graph inputs=["x"] (%x: !nn.tensor<i32[n<1:8>]>) {
  %y = nn.generate %x kind="chase" (%i: i32) {
    %n = nn.size value=n<1:8> : i32
    %first = arith.remsi %i, %n : i32
    %last = nn.repeat %first count=3 (%step: i32, %at: i32) {
      %next = nn.load %at tensor=0 checked=1 : i32
      nn.yield %next
    } : i32
    nn.yield %last
  } : !nn.tensor<i32[5]>
  nn.output %y names=["y"]
}
// CHECK:      nn.graph inputs=["x"] (%x: !nn.tensor<i32[n<1:8>]>) {
// CHECK-NEXT:   %y = nn.generate %x kind="chase" (%i: i32) {
// CHECK-NEXT:     %n = nn.size value=n<1:8> : i32
// CHECK-NEXT:     %first = arith.remsi %i, %n : i32
// CHECK-NEXT:     %last = nn.repeat %first count=3 (%step: i32, %at: i32) {
// CHECK-NEXT:       %next = nn.load %at tensor=0 checked=1 : i32
// CHECK-NEXT:       nn.yield %next
// CHECK-NEXT:     } : i32
// CHECK-NEXT:     nn.yield %last
// CHECK-NEXT:   } : !nn.tensor<i32[5]>
// CHECK-NEXT:   nn.output %y names=["y"]

// Data movement.
nn.graph inputs=["x", "i"] (%x: !nn.tensor<f32[2, 6]>, %i: !nn.tensor<i64[3, 1]>) {
  %t = nn.transpose %x permutation=[1, 0] : !nn.tensor<f32[6, 2]>
  %r = nn.reshape %t : !nn.tensor<f32[3, 4]>
  %s = nn.slice %r starts=[2, 1] steps=[-1, 1] : !nn.tensor<f32[3, 1]>
  %b = nn.broadcast %s : !nn.tensor<f32[3, 5]>
  %c = nn.concat %r, %b axis=1 : !nn.tensor<f32[3, 9]>
  %y = nn.scatter %c, %i, %s axis=1 : !nn.tensor<f32[3, 9]>
  nn.output %y names=["y"]
}
// CHECK:      nn.graph inputs=["x", "i"] (%x: !nn.tensor<f32[2, 6]>, %i: !nn.tensor<i64[3, 1]>) {
// CHECK-NEXT:   %t = nn.transpose %x permutation=[1, 0] : !nn.tensor<f32[6, 2]>
// CHECK-NEXT:   %r = nn.reshape %t : !nn.tensor<f32[3, 4]>
// CHECK-NEXT:   %s = nn.slice %r starts=[2, 1] steps=[-1, 1] : !nn.tensor<f32[3, 1]>
// CHECK-NEXT:   %b = nn.broadcast %s : !nn.tensor<f32[3, 5]>
// CHECK-NEXT:   %c = nn.concat %r, %b axis=1 : !nn.tensor<f32[3, 9]>
// CHECK-NEXT:   %y = nn.scatter %c, %i, %s axis=1 : !nn.tensor<f32[3, 9]>
// CHECK-NEXT:   nn.output %y names=["y"]

// Layouts.
nn.graph inputs=["x"] (%x: !nn.tensor<f32[1, 20, 3, 3], nhwc>) {
  %r = nn.reorder %x reason="pinned" : !nn.tensor<f32[1, 20, 3, 3], nChw16c>
  %y = nn.pin %r : !nn.tensor<f32[1, 20, 3, 3], nChw16c>
  nn.output %y names=["y"] layouts=["nChw16c"]
}
// CHECK:      nn.graph inputs=["x"] (%x: !nn.tensor<f32[1, 20, 3, 3], nhwc>) {
// CHECK-NEXT:   %r = nn.reorder %x reason="pinned" : !nn.tensor<f32[1, 20, 3, 3], nChw16c>
// CHECK-NEXT:   %y = nn.pin %r : !nn.tensor<f32[1, 20, 3, 3], nChw16c>
// CHECK-NEXT:   nn.output %y names=["y"] layouts=["nChw16c"]

// Windows.
nn.graph inputs=["x", "w"] (%x: !nn.tensor<f32[1, 4, 6]>, %w: !nn.tensor<f32[2, 2, 2]>) {
  %c = nn.conv %x, %w groups=2 spread=[2] strides=[1] dilations=[2] before=[2] after=[2] : !nn.tensor<f32[1, 2, 13]>
  %y = nn.pool %c kind="max" window=[2] overhang=[1] strides=[2] before=[0] after=[0] : !nn.tensor<f32[1, 2, 7]>
  nn.output %y names=["y"]
}
// CHECK:      nn.graph inputs=["x", "w"] (%x: !nn.tensor<f32[1, 4, 6]>, %w: !nn.tensor<f32[2, 2, 2]>) {
// CHECK-NEXT:   %c = nn.conv %x, %w groups=2 spread=[2] strides=[1] dilations=[2] before=[2] after=[2] : !nn.tensor<f32[1, 2, 13]>
// CHECK-NEXT:   %y = nn.pool %c kind="max" window=[2] overhang=[1] strides=[2] before=[0] after=[0] : !nn.tensor<f32[1, 2, 7]>
// CHECK-NEXT:   nn.output %y names=["y"]

// Work along axes.
nn.graph inputs=["x", "w"] (%x: !nn.tensor<f32[3, 4]>, %w: !nn.tensor<f32[4, 3]>) {
  %m = nn.matmul %x, %w : !nn.tensor<f32[3, 3]>
  %a = nn.attention %x, %x, %x, %m scale=0.5 guarded=1 : !nn.tensor<f32[3, 4]>
  %n = nn.norm %a epsilon=1.0e-05 centre=1 axes=[1] : !nn.tensor<f32[3, 4]>
  %s = nn.softmax %n axes=[1] : !nn.tensor<f32[3, 4]>
  %y = nn.reduce %s kind="mean" axes=[0] : !nn.tensor<f32[1, 4]>
  nn.output %y names=["y"]
}
// CHECK:      nn.graph inputs=["x", "w"] (%x: !nn.tensor<f32[3, 4]>, %w: !nn.tensor<f32[4, 3]>) {
// CHECK-NEXT:   %m = nn.matmul %x, %w : !nn.tensor<f32[3, 3]>
// CHECK-NEXT:   %a = nn.attention %x, %x, %x, %m scale=0.5 guarded=1 : !nn.tensor<f32[3, 4]>
// CHECK-NEXT:   %n = nn.norm %a epsilon=1.0e-05 centre=1 axes=[1] : !nn.tensor<f32[3, 4]>
// CHECK-NEXT:   %s = nn.softmax %n axes=[1] : !nn.tensor<f32[3, 4]>
// CHECK-NEXT:   %y = nn.reduce %s kind="mean" axes=[0] : !nn.tensor<f32[1, 4]>
// CHECK-NEXT:   nn.output %y names=["y"]

// A fused group.
nn.graph inputs=["x"] (%x: !nn.tensor<f32[3, 3]>) {
  %y = nn.fused %x implementation="general" (%a: !nn.tensor<f32[3, 3]>) {
    %m = nn.matmul %a, %a : !nn.tensor<f32[3, 3]>
    nn.yield %m
  } : !nn.tensor<f32[3, 3]>
  nn.output %y names=["y"]
}
// CHECK:      nn.graph inputs=["x"] (%x: !nn.tensor<f32[3, 3]>) {
// CHECK-NEXT:   %y = nn.fused %x implementation="general" (%a: !nn.tensor<f32[3, 3]>) {
// CHECK-NEXT:     %m = nn.matmul %a, %a : !nn.tensor<f32[3, 3]>
// CHECK-NEXT:     nn.yield %m
// CHECK-NEXT:   } : !nn.tensor<f32[3, 3]>
// CHECK-NEXT:   nn.output %y names=["y"]
