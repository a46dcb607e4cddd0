// RUN: clathe-opt %s --compile-to graph --split-input-file --verify-diagnostics | filecheck %s

// A verifier's complaint is printed, and the next module is read.
// CHECK: [3] are not distinct axes of a tensor of rank 1
nn.graph inputs=["x"] (%x: !nn.tensor<f32[2]>) {
  %y = nn.softmax %x axes=[3] : !nn.tensor<f32[2]>
  nn.output %y names=["y"]
}

// -----

// So is an error of the compiler.
// CHECK: already at the buffer stage
buf.program () {
  %x = buf.input key="x" : !buf.memory<f32[2]>
}

// -----

// CHECK: nn.output %valid
nn.graph inputs=["x"] (%valid: !nn.tensor<f32[2]>) {
  nn.output %valid names=["y"]
}
