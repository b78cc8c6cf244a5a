AllCops:
  NewCops: disable
  SuggestExtensions: false
  TargetRubyVersion: 3.1
# A workload is a list of shapes, which is no clearer in pieces.
Metrics:
  Enabled: false
