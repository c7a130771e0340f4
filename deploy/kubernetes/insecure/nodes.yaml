apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tenure
spec:
  template:
    spec:
      containers:
        - name: node
          args: [--insecure]
