// RUN: clathe-opt %s -p assign-layouts --split-input-file | filecheck %s

// Channels stay innermost through a pool, a concat and a slice. Weights are packed in place.
// CHECK-LABEL: inputs=["retained"
// CHECK-NOT: nn.reorder
// CHECK: %first = nn.fused %x, %w implementation=
// CHECK-NOT: nn.reorder
// CHECK: nn.pool {{.*}} : !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK-NOT: nn.reorder
// CHECK: nn.concat {{.*}} : !nn.tensor<f32[1, 16, 16, 8], nhwc>
// CHECK-NEXT: nn.slice {{.*}} : !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK-NOT: nn.reorder
// CHECK: nn.output %last
nn.graph inputs=["retained"] (%x: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
  %w = nn.constant data=f32[16, 16, 1, 1] splat 0.5 : !nn.tensor<f32[16, 16, 1, 1]>
  %first = nn.conv %x, %w strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 16, 8, 8]>
  %pooled = nn.pool %first strides=[1, 1] before=[0, 0] after=[0, 0] kind="max" window=[1, 1] : !nn.tensor<f32[1, 16, 8, 8]>
  %joined = nn.concat %first, %pooled axis=2 : !nn.tensor<f32[1, 16, 16, 8]>
  %part = nn.slice %joined starts=[0, 0, 4, 0] steps=[1, 1, 1, 1] : !nn.tensor<f32[1, 16, 8, 8]>
  %last = nn.conv %part, %w strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 16, 8, 8]>
  nn.output %last names=["y"] layouts=["nhwc"]
}

// -----

// With nothing to wish for, all stays plain.
// CHECK-LABEL: inputs=["plain"
// CHECK-SAME: !nn.tensor<f32[1, 16, 8, 8], nchw>
// CHECK-NEXT: %y = nn.fused %x implementation=
// CHECK: } : !nn.tensor<f32[1, 16, 8, 8], nchw>
// CHECK-NOT: nn.reorder
// CHECK: nn.output %y
nn.graph inputs=["plain"] (%x: !nn.tensor<f32[1, 16, 8, 8]>) {
  %y = nn.map %x (%e: f32) {
    %n = arith.negf %e : f32
    nn.yield %n
  } : !nn.tensor<f32[1, 16, 8, 8]>
  nn.output %y names=["y"]
}

// -----

// A transpose is a change of layout.
// CHECK-LABEL: inputs=["transpose"
// CHECK-NEXT: %t = nn.transpose %x {{.*}} : !nn.tensor<f32[8, 4], ba>
// CHECK-NEXT: nn.output %t
nn.graph inputs=["transpose"] (%x: !nn.tensor<f32[4, 8]>) {
  %t = nn.transpose %x permutation=[1, 0] : !nn.tensor<f32[8, 4]>
  nn.output %t names=["y"] layouts=["ba"]
}

// -----

// A reshape keeps a layout that it composes with.
// CHECK-LABEL: inputs=["reshape_fits"
// CHECK-NEXT: %y = nn.reshape %x : !nn.tensor<f32[1, 16, 64], acb>
// CHECK-NEXT: nn.output %y
nn.graph inputs=["reshape_fits"] (%x: !nn.tensor<f32[1, 16, 8, 8], nhwc>) {
  %y = nn.reshape %x : !nn.tensor<f32[1, 16, 64]>
  nn.output %y names=["y"] layouts=["acb"]
}

// -----

// No layout describes this reshape of this operand.
// CHECK-LABEL: inputs=["reshape_does_not_fit"
// CHECK-NEXT: nn.reorder %x : !nn.tensor<f32[3, 4], ab>
// CHECK-NEXT: nn.reshape
nn.graph inputs=["reshape_does_not_fit"] (%x: !nn.tensor<f32[3, 4], ba>) {
  %y = nn.reshape %x : !nn.tensor<f32[4, 3]>
  nn.output %y names=["y"]
}

// -----

// A slice between blocks is a view.
// CHECK-LABEL: inputs=["slice_between_blocks"
// CHECK-NEXT: %y = nn.slice %x {{.*}} : !nn.tensor<f32[1, 8, 8, 8], nChw8c>
// CHECK-NEXT: nn.output %y
nn.graph inputs=["slice_between_blocks"] (%x: !nn.tensor<f32[1, 16, 8, 8], nChw8c>) {
  %y = nn.slice %x starts=[0, 8, 0, 0] steps=[1, 1, 1, 1] : !nn.tensor<f32[1, 8, 8, 8]>
  nn.output %y names=["y"] layouts=["nChw8c"]
}

// -----

// A slice inside a block is not.
// CHECK-LABEL: inputs=["slice_inside_block"
// CHECK-NEXT: nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], nchw>
// CHECK-NEXT: nn.slice
nn.graph inputs=["slice_inside_block"] (%x: !nn.tensor<f32[1, 16, 8, 8], nChw8c>) {
  %y = nn.slice %x starts=[0, 3, 0, 0] steps=[1, 1, 1, 1] : !nn.tensor<f32[1, 12, 8, 8]>
  nn.output %y names=["y"]
}

// -----

// Nor is a concat. Its two operands share one reorder.
// CHECK-LABEL: inputs=["concat_inside_block"
// CHECK-NEXT: %[[R:.*]] = nn.reorder %x : !nn.tensor<f32[1, 12, 8, 8], nchw>
// CHECK-NEXT: nn.concat %[[R]], %[[R]]
nn.graph inputs=["concat_inside_block"] (%x: !nn.tensor<f32[1, 12, 8, 8], nChw8c>) {
  %y = nn.concat %x, %x axis=1 : !nn.tensor<f32[1, 24, 8, 8]>
  nn.output %y names=["y"]
}

// -----

// Layouts that are the same memory need no reorder.
// CHECK-LABEL: inputs=["same_memory"
// CHECK-NEXT: nn.output %x
nn.graph inputs=["same_memory"] (%x: !nn.tensor<f32[2, 16, 1, 1], nhwc>) {
  nn.output %x names=["y"]
}

// -----

// A constant is cloned for each layout.
// CHECK-LABEL: inputs=["constant"
// CHECK-NEXT: nn.constant {{.*}} : !nn.tensor<f32[2, 3], ab>
// CHECK-NEXT: nn.constant {{.*}} : !nn.tensor<f32[2, 3], ba>
// CHECK-NEXT: nn.output
nn.graph inputs=["constant"] (%x: !nn.tensor<f32[]>) {
  %c = nn.constant data=f32[2, 3] splat 1.0 : !nn.tensor<f32[2, 3]>
  nn.output %c, %c names=["y", "z"] layouts=["ab", "ba"]
}

// -----

// A group writes the layout that its result is pinned to. A stretched operand has no blocks.
// CHECK-LABEL: inputs=["pinned"
// CHECK-NEXT: nn.constant {{.*}} : !nn.tensor<f32[1, 16, 1, 8], nchw>
// CHECK-NEXT: nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], nChw4c>
// CHECK: %y = nn.pin %sum : !nn.tensor<f32[1, 16, 8, 8], nChw4c>
nn.graph inputs=["pinned"] (%x: !nn.tensor<f32[1, 16, 8, 8]>) {
  %c = nn.constant data=f32[1, 16, 1, 8] splat 1.0 : !nn.tensor<f32[1, 16, 1, 8]>
  %sum = nn.map %x, %c (%a: f32, %b: f32) {
    %s = arith.addf %a, %b : f32
    nn.yield %s
  } : !nn.tensor<f32[1, 16, 8, 8]>
  %y = nn.pin %sum : !nn.tensor<f32[1, 16, 8, 8], nChw4c>
  nn.output %y names=["y"] layouts=["nChw4c"]
}

// -----

// Results of one group that are pinned apart get a reorder inside it.
// CHECK-LABEL: inputs=["two_pins"
// CHECK: %[[R:.*]] = nn.reorder %b : !nn.tensor<f32[1, 16, 8, 8], nhwc>
// CHECK-NEXT: nn.yield %b, %[[R]]
nn.graph inputs=["two_pins"] (%x: !nn.tensor<f32[1, 16, 8, 8]>) {
  %r, %s = nn.fused %x (%a: !nn.tensor<f32[1, 16, 8, 8]>) {
    %b = nn.map %a (%e: f32) {
      %n = arith.negf %e : f32
      nn.yield %n
    } : !nn.tensor<f32[1, 16, 8, 8]>
    nn.yield %b, %b
  } : !nn.tensor<f32[1, 16, 8, 8]>, !nn.tensor<f32[1, 16, 8, 8]>
  %y = nn.pin %r : !nn.tensor<f32[1, 16, 8, 8], nchw>
  %z = nn.pin %s : !nn.tensor<f32[1, 16, 8, 8], nhwc>
  nn.output %y, %z names=["y", "z"] layouts=["", "nhwc"]
}

// -----

// A layout that is written on a value stays.
// CHECK-LABEL: inputs=["written"
// CHECK-NEXT: nn.reorder %x : !nn.tensor<f32[1, 16, 8, 8], adcb>
// CHECK-NEXT: %m = nn.fused
// CHECK: nn.yield %n
// CHECK-NEXT: } : !nn.tensor<f32[1, 16, 8, 8], adcb>
nn.graph inputs=["written"] (%x: !nn.tensor<f32[1, 16, 8, 8]>) {
  %m = nn.map %x (%e: f32) {
    %n = arith.negf %e : f32
    nn.yield %n
  } : !nn.tensor<f32[1, 16, 8, 8], adcb>
  %y = nn.map %m (%e: f32) {
    %n = arith.negf %e : f32
    nn.yield %n
  } : !nn.tensor<f32[1, 16, 8, 8]>
  nn.output %y names=["y"]
}

// -----

// So does one that no layout of a reshape's operand gives.
// CHECK-LABEL: inputs=["written_reshape"
// CHECK-NEXT: %y = nn.reshape %x : !nn.tensor<f32[4, 3], ab>
// CHECK-NEXT: nn.reorder %y : !nn.tensor<f32[4, 3], ba>
nn.graph inputs=["written_reshape"] (%x: !nn.tensor<f32[3, 4]>) {
  %y = nn.reshape %x : !nn.tensor<f32[4, 3], ba>
  nn.output %y names=["y"] layouts=["ba"]
}

// -----

// State is plain, and what is assigned to it must be.
// CHECK-LABEL: inputs=["state"
// CHECK-NEXT: nn.state {{.*}} : !nn.tensor<f32[2, 3], ab>
// CHECK-NEXT: nn.reorder %x : !nn.tensor<f32[3, 2], ba>
// CHECK-NEXT: %new = nn.transpose {{.*}} : !nn.tensor<f32[2, 3], ab>
// CHECK-NEXT: nn.assign %new
nn.graph inputs=["state"] (%x: !nn.tensor<f32[3, 2]>) {
  %old = nn.state key="s" initial=f32[2, 3] splat 0.0 : !nn.tensor<f32[2, 3]>
  %new = nn.transpose %x permutation=[1, 0] : !nn.tensor<f32[2, 3]>
  nn.assign %new key="s"
  nn.output %old names=["y"]
}

// -----

// With layouts switched off, only what is pinned is not plain.
// CHECK-LABEL: inputs=["disabled"
// CHECK-NOT: nhwc
// CHECK: nn.reorder %last
// CHECK-SAME: !nn.tensor<f32[1, 16, 8, 8], nhwc>
builtin.module attributes {nn.disable = #nn.texts<["layouts"]>} {
  nn.graph inputs=["disabled"] (%x: !nn.tensor<f32[1, 16, 8, 8]>) {
    %w = nn.constant data=f32[16, 16, 1, 1] splat 0.5 : !nn.tensor<f32[16, 16, 1, 1]>
    %first = nn.conv %x, %w strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 16, 8, 8]>
    %pooled = nn.pool %first strides=[1, 1] before=[0, 0] after=[0, 0] kind="max" window=[1, 1] : !nn.tensor<f32[1, 16, 8, 8]>
    %joined = nn.concat %first, %pooled axis=2 : !nn.tensor<f32[1, 16, 16, 8]>
    %part = nn.slice %joined starts=[0, 0, 4, 0] steps=[1, 1, 1, 1] : !nn.tensor<f32[1, 16, 8, 8]>
    %last = nn.conv %part, %w strides=[1, 1] before=[0, 0] after=[0, 0] : !nn.tensor<f32[1, 16, 8, 8]>
    nn.output %last names=["y"] layouts=["nhwc"]
  }
}
