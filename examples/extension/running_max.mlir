// RUN: clathe-opt %s --extension %S/running_max.py -p merge-running-max | filecheck %s
// RUN: clathe-opt %s --extension %S/running_max.py -t opencl | filecheck %s --check-prefix KERNEL

nn.graph inputs=["x"] (%x: !nn.tensor<f32[4, 6]>) {
  %once = nn.running_max %x axis=1 : !nn.tensor<f32[4, 6]>
  %twice = nn.running_max %once axis=1 : !nn.tensor<f32[4, 6]>
  %across = nn.running_max %twice axis=0 : !nn.tensor<f32[4, 6]>
  nn.output %across names=["y"]
}

// CHECK:      %once = nn.running_max %x axis=1
// CHECK-NEXT: %across = nn.running_max %once axis=0

// KERNEL-COUNT-2: void running_max_
