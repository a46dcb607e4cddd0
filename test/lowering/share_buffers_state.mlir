// RUN: clathe-opt %s -p share-buffers --split-input-file | filecheck %s

// The producer writes straight into state. The copy goes to the output.
// CHECK-LABEL: buf.input key="pointwise"
// CHECK: buf.launch %x, %s, %s writes=1
// CHECK: buf.launch %s, %n writes=1 label="reorder" reason="the value already lies in state"
nn.graph inputs=["pointwise"] (%x: !nn.tensor<f32[2, 2]>) {
  %s = nn.state key="s" initial=f32[2, 2] splat 0.0 : !nn.tensor<f32[2, 2]>
  %n = nn.map %x, %s (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  nn.assign %n key="s"
  nn.output %n names=["y"]
}

// -----

// The old value is still needed, through a view.
// CHECK-LABEL: buf.input key="read_later"
// CHECK: buf.launch %x, %s, %n writes=1
// CHECK: buf.launch %v, %y
// CHECK: buf.launch %n, %s writes=1 label="reorder" reason="the old state is read later"
nn.graph inputs=["read_later"] (%x: !nn.tensor<f32[2, 2]>) {
  %s = nn.state key="s" initial=f32[2, 2] splat 0.0 : !nn.tensor<f32[2, 2]>
  %v = nn.reshape %s : !nn.tensor<f32[4]>
  %n = nn.map %x, %s (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  nn.assign %n key="s"
  %y = nn.softmax %v axes=[0] : !nn.tensor<f32[4]>
  nn.output %y names=["y"]
}

// -----

// The producer reads more than the element that it stores.
// CHECK-LABEL: buf.input key="not_pointwise"
// CHECK: buf.launch %n, %s writes=1 label="reorder" reason="the old state is not read pointwise"
nn.graph inputs=["not_pointwise"] (%x: !nn.tensor<f32[2, 2]>) {
  %s = nn.state key="s" initial=f32[2, 2] splat 0.0 : !nn.tensor<f32[2, 2]>
  %n = nn.matmul %x, %s : !nn.tensor<f32[2, 2]>
  nn.assign %n key="s"
  nn.output names=[]
}

// -----

// An old value that is an output is copied out first.
// CHECK-LABEL: buf.input key="old_is_output"
// CHECK: reason="the value is the old state"
// CHECK: label="elementwise"
// CHECK-NOT: buf.launch
nn.graph inputs=["old_is_output"] (%x: !nn.tensor<f32[2, 2]>) {
  %s = nn.state key="s" initial=f32[2, 2] splat 0.0 : !nn.tensor<f32[2, 2]>
  %n = nn.map %x, %s (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  nn.assign %n key="s"
  nn.output %s names=["y"]
}

// -----

// A swap sets one value aside.
// CHECK-LABEL: buf.input key="swap"
// CHECK: buf.launch %t, [[ASIDE:%\w+]] writes=1
// CHECK: buf.launch %s, %t writes=1
// CHECK: buf.launch [[ASIDE]], %s writes=1
nn.graph inputs=["swap"] (%x: !nn.tensor<f32[2, 2]>) {
  %s = nn.state key="s" initial=f32[2, 2] splat 0.0 : !nn.tensor<f32[2, 2]>
  %t = nn.state key="t" initial=f32[2, 2] splat 0.0 : !nn.tensor<f32[2, 2]>
  nn.assign %t key="s"
  nn.assign %s key="t"
  nn.output names=[]
}

// -----

// State that is assigned to itself needs nothing.
// CHECK-LABEL: buf.input key="unchanged"
// CHECK-NEXT: buf.state key="s"
// CHECK-NOT: buf.launch
nn.graph inputs=["unchanged"] (%x: !nn.tensor<f32[2, 2]>) {
  %s = nn.state key="s" initial=f32[2, 2] splat 0.0 : !nn.tensor<f32[2, 2]>
  nn.assign %s key="s"
  nn.output names=[]
}
