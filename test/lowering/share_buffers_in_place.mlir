// RUN: clathe-opt %s -p share-buffers --split-input-file | filecheck %s

// A dead operand is taken over, also when it is read twice.
// CHECK-LABEL: buf.input key="dead"
// CHECK: %b = buf.alloc %a :
nn.graph inputs=["dead"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %b = nn.map %a, %a (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// So is one that is read through a view with the same addresses.
// CHECK-LABEL: buf.input key="reshaped"
// CHECK: %b = buf.alloc %a :
nn.graph inputs=["reshaped"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %v = nn.reshape %a : !nn.tensor<f32[4]>
  %b = nn.map %v (%p: f32) {
    %r = arith.negf %p : f32
    nn.yield %r
  } : !nn.tensor<f32[4]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[4]>
  nn.output %y names=["y"]
}

// -----

// A view keeps its base alive.
// CHECK-LABEL: buf.input key="live"
// CHECK: %b = buf.alloc reason="its operand is used later"
nn.graph inputs=["live"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %v = nn.reshape %a : !nn.tensor<f32[4]>
  %b = nn.map %a (%p: f32) {
    %r = arith.negf %p : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  %z = nn.softmax %v axes=[0] : !nn.tensor<f32[4]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y, %z names=["y", "z"]
}

// -----

// A second operand reads the same memory in another order.
// CHECK-LABEL: buf.input key="transposed"
// CHECK: %b = buf.alloc reason="its operand lies in another order"
nn.graph inputs=["transposed"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %t = nn.transpose %a permutation=[1, 0] : !nn.tensor<f32[2, 2]>
  %b = nn.map %a, %t (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// A second operand reads one row of it for every row.
// CHECK-LABEL: buf.input key="stretched"
// CHECK: %b = buf.alloc reason="its operand is not read pointwise"
nn.graph inputs=["stretched"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %s = nn.slice %a starts=[0, 0] steps=[1, 1] : !nn.tensor<f32[1, 2]>
  %b = nn.map %a, %s (%p: f32, %q: f32) {
    %r = arith.addf %p, %q : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// An anchor reads more than one element for each that it stores.
// CHECK-LABEL: buf.input key="anchor"
// CHECK: %b = buf.alloc reason="no operand is read pointwise"
nn.graph inputs=["anchor"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %b = nn.matmul %a, %a : !nn.tensor<f32[2, 2]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// The elements change size.
// CHECK-LABEL: buf.input key="narrower"
// CHECK: %b = buf.alloc reason="its operand has another size"
nn.graph inputs=["narrower"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %b = nn.map %a (%p: f32) {
    %r = arith.negf %p : f32
    nn.yield %r
  } : !nn.tensor<f16[2, 2]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y names=["y"]
}

// -----

// An output is never reused.
// CHECK-LABEL: buf.input key="output"
// CHECK: %b = buf.alloc reason="its operand is an output"
nn.graph inputs=["output"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %b = nn.map %a (%p: f32) {
    %r = arith.negf %p : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y, %a names=["y", "a"]
}

// -----

// Nor is an input.
// CHECK-LABEL: buf.input key="input"
// CHECK: %b = buf.alloc reason="its operand is an input"
nn.graph inputs=["input"] (%x: !nn.tensor<f32[2, 2]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[2, 2]>
  %b = nn.map %x (%p: f32) {
    %r = arith.negf %p : f32
    nn.yield %r
  } : !nn.tensor<f32[2, 2]>
  %y = nn.softmax %b axes=[0] : !nn.tensor<f32[2, 2]>
  nn.output %y, %a names=["y", "a"]
}
