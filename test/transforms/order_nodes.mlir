// RUN: clathe-opt %s -p order-nodes --split-input-file | filecheck %s

// Each large value is reduced before the next is made.
// CHECK-LABEL: inputs=["branches"]
// CHECK-NEXT: %a = nn.softmax
// CHECK-NEXT: %v = nn.transpose
// CHECK-NEXT: %c = nn.reduce
// CHECK-NEXT: %b = nn.softmax
// CHECK-NEXT: %d = nn.reduce
nn.graph inputs=["branches"] (%x: !nn.tensor<f32[8, 8]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[8, 8]>
  %b = nn.softmax %x axes=[1] : !nn.tensor<f32[8, 8]>
  %v = nn.transpose %a permutation=[1, 0] : !nn.tensor<f32[8, 8]>
  %c = nn.reduce %v kind="sum" axes=[0] : !nn.tensor<f32[1, 8]>
  %d = nn.reduce %b kind="sum" axes=[0] : !nn.tensor<f32[1, 8]>
  nn.output %c, %d names=["c", "d"]
}

// -----

// An order that is not beaten stays.
// CHECK-LABEL: inputs=["kept"]
// CHECK-NEXT: %a = nn.softmax
// CHECK-NEXT: %b = nn.reduce
// CHECK-NEXT: %c = nn.matmul
nn.graph inputs=["kept"] (%x: !nn.tensor<f32[8, 8]>) {
  %a = nn.softmax %x axes=[0] : !nn.tensor<f32[8, 8]>
  %b = nn.reduce %x kind="sum" axes=[1] : !nn.tensor<f32[8, 1]>
  %c = nn.matmul %a, %b : !nn.tensor<f32[8, 1]>
  nn.output %c names=["c"]
}

// -----

// A reader of the old state runs before the producer of the new one.
// CHECK-LABEL: inputs=["state"]
// CHECK: %y = nn.softmax %s
// CHECK-NEXT: %new = nn.softmax %x
nn.graph inputs=["state"] (%x: !nn.tensor<f32[2]>) {
  %s = nn.state key="s" initial=f32[2] splat 0.0 : !nn.tensor<f32[2]>
  %new = nn.softmax %x axes=[0] : !nn.tensor<f32[2]>
  nn.assign %new key="s"
  %y = nn.softmax %s axes=[0] : !nn.tensor<f32[2]>
  nn.output %y names=["y"]
}

// -----

// Unless it needs the new one too.
// CHECK-LABEL: inputs=["both"]
// CHECK: %new = nn.softmax %x
// CHECK: %y = nn.concat %s, %new
nn.graph inputs=["both"] (%x: !nn.tensor<f32[2]>) {
  %s = nn.state key="s" initial=f32[2] splat 0.0 : !nn.tensor<f32[2]>
  %new = nn.softmax %x axes=[0] : !nn.tensor<f32[2]>
  nn.assign %new key="s"
  %y = nn.concat %s, %new axis=0 : !nn.tensor<f32[4]>
  nn.output %y names=["y"]
}
