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
