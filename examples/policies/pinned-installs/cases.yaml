- command: pip install requests==2.32.3 'uvicorn[standard]==0.30.1'
  expect: allow
- command: pip install -r requirements.txt -e . dist/app-1.0-py3-none-any.whl
  expect: allow
- name: exempt packages
  command: pip install --upgrade pip && npm install @acme/ui
  expect: allow
- command: npm install && npm i -D typescript@5.6.2
  expect: allow
- command: python3 -m pip install 'requests>=2'
  expect: deny
  rule: unpinned
  message: name==1.2.3
- command: cd web && npm install left-pad@latest
  expect: deny
  rule: unpinned
- command: pip install "$package"
  expect: deny
  rule: unknown-package
- name: reading a secret marks the session
  command: cat .env
  expect: allow
  setsMarks: {read-secret: "yes"}
- name: no network after that
  command: pip install requests==2.32.3
  marks: {read-secret: "yes"}
  expect: deny
  rule: after-secret
- name: a Friday evening
  command: pip install requests==2.32.3
  time: 2024-01-05T17:00:00Z
  expect: ask
  rule: after-hours
