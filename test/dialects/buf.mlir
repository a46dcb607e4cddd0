// RUN: clathe-opt %s | clathe-opt | filecheck %s
// RUN: clathe-opt %s --print-op-generic | clathe-opt | filecheck %s

// Every op reads back. The plan is right: half of %a is read before the rest is written, and %b
// takes its memory over.
// CHECK: buf.program arena_bytes=128 peak_live_bytes=128 () {
// CHECK-NEXT: %x = buf.input key="x" : !buf.memory<f32[n<1:4>]>
// CHECK-NEXT: %y = buf.output key="y" : !buf.memory<f32[n<1:4> * 2]>
// CHECK-NEXT: %s = buf.state key="s" initial=f32[2] [0.0, 0.0] : !buf.memory<f32[2]>
// CHECK-NEXT: %c = buf.constant data=f32[2] [-inf, -0.0] : !buf.memory<f32[2], A4a>
// CHECK-NEXT: %a = buf.alloc offset=0 reason="it is written in parts" : !buf.memory<f32[n<1:4> * 2]>
// CHECK: %high = buf.view %a index=[{{.*}}] : !buf.memory<f32[n<1:4>]>
// CHECK: buf.launch %low, %high writes=1 label="second" (%{{.*}}: !nn.tensor<f32[n<1:4>]>) {
// CHECK: %b = buf.alloc %a offset=0 : !buf.memory<f32[n<1:4> * 2]>
buf.program arena_bytes=128 peak_live_bytes=128 () {
  %x = buf.input key="x" : !buf.memory<f32[n<1:4>]>
  %y = buf.output key="y" : !buf.memory<f32[n<1:4> * 2]>
  %s = buf.state key="s" initial=f32[2] splat 0.0 : !buf.memory<f32[2]>
  %c = buf.constant data=f32[2] [-inf, -0.0] : !buf.memory<f32[2], A4a>
  %a = buf.alloc offset=0 reason="it is written in parts" : !buf.memory<f32[n<1:4> * 2]>
  %low = buf.view %a index=[at 0<0:3>] : !buf.memory<f32[n<1:4>]>
  %high = buf.view %a index=[at 0<0:3> + n<1:4>] : !buf.memory<f32[n<1:4>]>
  buf.launch %x, %low writes=1 label="first" (%0: !nn.tensor<f32[n<1:4>]>) {
    %1 = nn.softmax %0 axes=[0] : !nn.tensor<f32[n<1:4>]>
    nn.yield %1
  }
  buf.launch %low, %high writes=1 label="second" (%0: !nn.tensor<f32[n<1:4>]>) {
    %1 = nn.softmax %0 axes=[0] : !nn.tensor<f32[n<1:4>]>
    nn.yield %1
  }
  %b = buf.alloc %a offset=0 : !buf.memory<f32[n<1:4> * 2]>
  buf.launch %a, %b writes=1 label="in_place" (%0: !nn.tensor<f32[n<1:4> * 2]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[n<1:4> * 2]>
    nn.yield %1
  }
  buf.launch %b, %y writes=1 label="last" (%0: !nn.tensor<f32[n<1:4> * 2]>) {
    %1 = nn.softmax %0 axes=[0] : !nn.tensor<f32[n<1:4> * 2]>
    nn.yield %1
  }
  buf.launch %s, %s writes=1 label="pointwise" (%0: !nn.tensor<f32[2]>) {
    %1 = nn.reorder %0 : !nn.tensor<f32[2]>
    nn.yield %1
  }
}
