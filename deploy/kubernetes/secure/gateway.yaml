- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --tls-ca=/secrets/ca.pem
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --tls-cert=/secrets/web.pem
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --tls-key=/secrets/web.key
- op: add
  path: /spec/template/spec/containers/0/startupProbe/httpGet/scheme
  value: HTTPS
- op: add
  path: /spec/template/spec/containers/0/livenessProbe/httpGet/scheme
  value: HTTPS
- op: add
  path: /spec/template/spec/containers/0/readinessProbe/httpGet/scheme
  value: HTTPS
- op: add
  path: /spec/template/spec/containers/0/volumeMounts
  value:
    - name: secrets
      mountPath: /secrets
      readOnly: true
- op: add
  path: /spec/template/spec/volumes
  value:
    - name: secrets
      secret:
        secretName: tenure-web
        defaultMode: 0440
