- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --insecure
