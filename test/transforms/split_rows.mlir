// RUN: clathe-opt %s -p split-rows --split-input-file | filecheck %s

// CHECK-LABEL: inputs=["one_row"]
// CHECK-NEXT: nn.reduce {{.*}}run=16384 {{.*}}from ["total"] : !nn.tensor<f32[1, 7]>
// CHECK-NEXT: nn.reduce {{.*}}from ["total"] : !nn.tensor<f32[1, 1]>
nn.graph inputs=["one_row"] (%x: !nn.tensor<f32[1, 100000]>) {
  %y = nn.reduce %x kind="sum" axes=[1] from ["total"] : !nn.tensor<f32[1, 1]>
  nn.output %y names=["y"]
}

// -----

// CHECK-LABEL: inputs=["many_rows"]
// CHECK-NOT: run=
// CHECK: nn.output
nn.graph inputs=["many_rows"] (%x: !nn.tensor<f32[500, 100000]>) {
  %y = nn.scan %x kind="sum" axes=[1] : !nn.tensor<f32[500, 100000]>
  nn.output %y names=["y"]
}

// -----

// CHECK-LABEL: inputs=["scanned"]
// CHECK-NEXT: nn.reduce {{.*}}run=16384
// CHECK-NEXT: nn.scan {{.*}}exclusive=1 {{.*}}f32[7]
// CHECK-NEXT: nn.scan {{.*}}run=16384
nn.graph inputs=["scanned"] (%x: !nn.tensor<f32[100000]>) {
  %y = nn.scan %x kind="sum" axes=[0] : !nn.tensor<f32[100000]>
  nn.output %y names=["y"]
}

// -----

// CHECK-LABEL: inputs=["merged"]
// CHECK-NEXT: nn.sort {{.*}}run=8192
// CHECK-NEXT: nn.sort {{.*}}sorted=8192
// CHECK-NEXT: nn.output
nn.graph inputs=["merged"] (%x: !nn.tensor<i32[10000]>) {
  %y = nn.sort %x axes=[0] : !nn.tensor<i64[10000]>
  nn.output %y names=["y"]
}
