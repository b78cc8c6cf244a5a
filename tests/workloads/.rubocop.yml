AllCops:
  NewCops: disable
  SuggestExtensions: false
  TargetRubyVersion: 3.1
# Some code is given lines and files of its own on purpose.
Style/EvalWithLocation:
  Enabled: false
# A workload is a list of shapes, which is no clearer in pieces.
Metrics:
  Enabled: false
