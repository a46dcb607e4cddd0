// RUN: clathe-opt %s -p share-buffers,plan-memory --split-input-file | filecheck %s

// 160 bytes round up to 256. %c stays where %b was, and %d reuses the bytes of %a.
// CHECK-LABEL: buf.program arena_bytes=512 peak_live_bytes=512
// CHECK: %a = buf.alloc offset=0
// CHECK: %b = buf.alloc offset=256
// CHECK: %c = buf.alloc %b offset=256
// CHECK: %d = buf.alloc offset=0
nn.graph inputs=["chain"] (%x: !nn.tensor<f32[40]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[40]>
  %b = nn.softmax %a axes=[0] : !nn.tensor<f32[40]>
  %c = nn.map %b (%p: f32) {
    %r = arith.negf %p : f32
    nn.yield %r
  } : !nn.tensor<f32[40]>
  %d = nn.softmax %c axes=[0] : !nn.tensor<f32[40]>
  %y = nn.softmax %d axes=[0] : !nn.tensor<f32[40]>
  nn.output %y names=["y"]
}

// -----

// Sizes hold for the bound of a symbol.
// CHECK-LABEL: buf.program arena_bytes=1024 peak_live_bytes=1024
nn.graph inputs=["bounded"] (%x: !nn.tensor<f32[n<1:100>]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[n<1:100>]>
  %b = nn.softmax %a axes=[0] : !nn.tensor<f32[n<1:100>]>
  %c = nn.map %b (%p: f32) {
    %r = arith.negf %p : f32
    nn.yield %r
  } : !nn.tensor<f32[n<1:100>]>
  %d = nn.softmax %c axes=[0] : !nn.tensor<f32[n<1:100>]>
  %y = nn.softmax %d axes=[0] : !nn.tensor<f32[n<1:100>]>
  nn.output %y names=["y"]
}

// -----

// Without sharing, each allocation has its own bytes.
// CHECK-LABEL: buf.program arena_bytes=1024 peak_live_bytes=512
// CHECK: %a = buf.alloc offset=0
// CHECK: %b = buf.alloc offset=256
// CHECK: %c = buf.alloc offset=512
// CHECK: %d = buf.alloc offset=768
builtin.module attributes {nn.disable = #nn.texts<["sharing"]>} {
  nn.graph inputs=["disabled"] (%x: !nn.tensor<f32[40]>) {
    %a = nn.softmax %x axes=[0] : !nn.tensor<f32[40]>
    %b = nn.softmax %a axes=[0] : !nn.tensor<f32[40]>
    %c = nn.map %b (%p: f32) {
      %r = arith.negf %p : f32
      nn.yield %r
    } : !nn.tensor<f32[40]>
    %d = nn.softmax %c axes=[0] : !nn.tensor<f32[40]>
    %y = nn.softmax %d axes=[0] : !nn.tensor<f32[40]>
    nn.output %y names=["y"]
  }
}
