// RUN: clathe-opt %s -p outline-flow --split-input-file | filecheck %s

// A loop's body is a piece. It gets its own copy of the constant and of the view.
nn.graph inputs=["x", "h"] (%x: !nn.tensor<f32[3, 2]>, %h: !nn.tensor<f32[1, 2]>) {
  %w = nn.constant data=f32[2, 2] [1.0, 2.0, 3.0, 4.0] : !nn.tensor<f32[2, 2]>
  %s = nn.softmax %x axes=[1] from ["before"] : !nn.tensor<f32[3, 2]>
  %y = nn.loop %h count=3 step=i<0:2> from ["loop"] (%old: !nn.tensor<f32[1, 2]>) {
    %row = nn.slice %s starts=[i<0:2>, 0] steps=[1, 1] : !nn.tensor<f32[1, 2]>
    %new = nn.matmul %row, %w from ["inside"] : !nn.tensor<f32[1, 2]>
    nn.yield %new
  } : !nn.tensor<f32[1, 2]>
  %copy = nn.reorder %y from ["identity"] : !nn.tensor<f32[1, 2]>
  nn.output %copy names=["y"]
}
// CHECK:      nn.host
// CHECK-NEXT:   %[[S:.*]] = nn.call %x piece=0
// CHECK-NEXT:   %y = nn.loop %h count=3
// CHECK-NEXT:     %[[NEW:.*]] = nn.call %[[S]] piece=1 :
// CHECK-NEXT:     nn.yield %[[NEW]]
// CHECK:        nn.output %y names=["y"] from ["identity"]
// CHECK:      nn.graph
// CHECK-NEXT:   nn.softmax {{.*}} from ["before"]
// CHECK:      nn.graph
// CHECK-NEXT:   nn.constant
// CHECK-NEXT:   nn.slice
// CHECK-NEXT:   nn.matmul {{.*}} from ["inside"]

// -----

// A slice that a measured size could push outside is checked before the call.
nn.graph inputs=["x", "n"] (%x: !nn.tensor<f32[4]>, %n: !nn.tensor<i64[1]>) {
  nn.measure %n sizes=[n<1:9>]
  %y = nn.slice %x starts=[0] steps=[1] from ["first"] : !nn.tensor<f32[n<1:9>]>
  nn.output %y names=["y"]
}
// CHECK:      nn.host
// CHECK-NEXT:   nn.measure %n
// CHECK-NEXT:   nn.call %x piece=0 requires=[-n<1:9> + 4] from ["first"]

// -----

// A straight graph stays as it is.
nn.graph inputs=["straight"] (%x: !nn.tensor<f32[4]>) {
  %y = nn.softmax %x axes=[0] : !nn.tensor<f32[4]>
  nn.output %y names=["y"]
}
// CHECK-NOT:  nn.host
// CHECK:      nn.graph inputs=["straight"]
