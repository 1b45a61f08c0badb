# Three installs in a session, a person's approval for changes to infrastructure, and no network after reading a secret.
policies:
  - name: command-filter
    settings:
      ruleSets: [{name: cloud, action: ask}]
      rules:
        - {name: installs, program: [pip, npm], subcommand: install, limit: 3}
        - name: apply
          program: terraform
          subcommand: apply
          action: ask
          tenantMayApprove: true
          message: This changes infrastructure.
          examples: {ask: [terraform apply], allow: [terraform plan]}
  - name: egress
    settings:
      presets: [pypi, npm]
      marks: [{name: secret, presets: [secret-files], recursiveReads: allow}]
      deny:
        - name: after-secret
          marked: secret
          message: This session has read a secret, so its network is closed. Ask the user.
