apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: $ca_file}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
maxPods: 250
oomScoreAdj: 0
# The kubelet then checks the kernel's settings, where it would otherwise change them.
protectKernelDefaults: true
# An image that was collected could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
# A changed Secret or ConfigMap reaches a pod within this time.
syncFrequency: 10s
# A pod that overfills an emptyDir is evicted within about this time.
volumeStatsAggPeriod: 10s
