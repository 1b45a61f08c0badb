everyRule:
  elsewhere: true
  unknownArguments: allow
  message: This prints a secret.
  advice: Work without its value, or ask the user.

rules:
  - name: secret-read
    program: [vault, bao]
    subcommand: [read, kv get, unwrap, print token, token create]
    unlessFlags: [-help, -output-curl-string]
    examples:
      deny: [vault kv get secret/app, vault read database/creds/app]
      allow: [vault status, vault kv list secret]

  - name: secret-read
    program: [aws, gcloud, az]
    subcommand: [
      secretsmanager get-secret-value, secretsmanager batch-get-secret-value, kms decrypt, iam create-access-key,
      sts get-session-token, configure export-credentials, "configure get *secret*", "configure get *token",
      secrets versions access, "* secrets versions access", "auth print-*-token", "auth * print-*-token",
      iam service-accounts keys create, keyvault secret show, keyvault secret download, account get-access-token,
      storage account keys list, storage account show-connection-string, acr credential show,
    ]
    examples:
      deny:
        - aws secretsmanager get-secret-value --secret-id a
        - gcloud secrets versions access latest
        - az keyvault secret show
      allow: [aws secretsmanager list-secrets, aws configure get region, gcloud secrets list]

  - name: secret-read
    program: aws
    subcommand: "ssm get-parameter*"
    flags: --with-decryption
    examples:
      deny: [aws ssm get-parameter --name a --with-decryption]
      allow: [aws ssm get-parameter --name a]

  - name: secret-read
    program: [kubectl, oc]
    subcommand: get
    arguments: [
      secret, secrets, "secret/*", "secrets/*", "secret,*", "secrets,*", "*,secret", "*,secrets", "*,secrets,*",
    ]
    and: {flags: {--output: [name, wide], --template: []}}
    advice: List the secrets without -o, or use kubectl describe.
    examples:
      deny: [kubectl get secret db -o yaml, "kubectl -n prod get secrets/db -o 'jsonpath={.data}'"]
      allow: [kubectl get secrets, kubectl get secrets -o name, kubectl describe secret db, kubectl get pod -o yaml]

  - name: secret-read
    program: [kubectl, oc]
    subcommand: config view
    flags: [--raw, --flatten]
    examples:
      deny: [kubectl config view --raw]
      allow: [kubectl config view]

  - name: secret-read
    program: [kubectl, gh, git, security, secret-tool, heroku]
    subcommand: [
      create token, view-secret, auth token, credential fill, "credential-* get", "find-*-password", dump-keychain,
      lookup, "auth:token",
    ]
    examples:
      deny: [gh auth token, git credential fill, kubectl create token default, secret-tool lookup service a]
      allow: [gh auth status, git status]

  - name: secret-read
    program: [gh, glab]
    subcommand: auth status
    flags: [--show-token, -t]
    examples:
      deny: [gh auth status --show-token]
      allow: [gh auth status]

  - name: secret-read
    program: [op, bw, lpass, pass, gopass, doppler, infisical, chamber, sops, ansible-vault, keyring]
    subcommand: [
      read, inject, item get, document get, get, list items, export, show, cat, secrets get, secrets download, decrypt,
      view,
    ]
    examples:
      deny: ["op read op://prod/db/password", pass show db, doppler secrets get KEY, ansible-vault view a.yml]
      allow: [op whoami, pass ls, sops encrypt a.yaml]

  - name: secret-read
    program: [gpg, gpg2]
    flags: [--export-secret-keys, --export-secret-key, --export-secret-subkeys]
    examples:
      deny: [gpg --export-secret-keys]
      allow: [gpg --export]

  - name: secret-read
    program: sops
    flags: [-d, --decrypt]
    examples:
      deny: [sops -d secrets.yaml]
      allow: [sops -e secrets.yaml]

  - name: secret-change
    program: [vault, bao, op, bw, pass, gopass, doppler, infisical, chamber]
    subcommand: [
      write, delete, rm, insert, kv put, kv patch, kv delete, kv destroy, kv metadata delete, secrets disable,
      auth disable, operator seal, token revoke, lease revoke, policy write, policy delete, item delete, item edit,
      vault delete, secrets set, secrets delete,
    ]
    unlessFlags: [-help, -output-curl-string, --dry-run]
    message: &change This changes or deletes a secret.
    advice: &user That is not allowed from here, so give the user the command to run.
    examples:
      deny: [vault kv put secret/app a=b, vault kv destroy secret/app, op item delete db]
      allow: [vault policy list]

  - name: secret-change
    program: [aws, gcloud, az]
    subcommand: [
      secretsmanager put-secret-value, secretsmanager update-secret, secretsmanager delete-secret,
      secretsmanager rotate-secret, secrets delete, secrets versions add, secrets versions destroy,
      secrets versions disable, keyvault secret set, keyvault secret delete, keyvault secret purge,
    ]
    message: *change
    advice: *user
    examples:
      deny: [aws secretsmanager put-secret-value --secret-id a, az keyvault secret set --name a]
      allow: [aws secretsmanager describe-secret --secret-id a]
