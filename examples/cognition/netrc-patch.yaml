# A strategic merge patch for Cognition's Deployment; see docs/clients/cognition.md.
spec:
  template:
    spec:
      containers:
        - name: cognition
          env:
            - name: NETRC
              value: /etc/sandgate/netrc
          volumeMounts:
            # The whole folder: a subPath mount would not follow a new key in the Secret.
            - name: sandgate-netrc
              mountPath: /etc/sandgate
              readOnly: true
      volumes:
        - name: sandgate-netrc
          secret:
            secretName: sandgate-netrc
