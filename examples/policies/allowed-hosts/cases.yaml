- command: curl -fsSL -o tool.tgz https://files.example.com/tool.tgz
  expect: allow
- command: curl "localhost:8000/items/$id"
  expect: allow
- name: text is not a command
  command: echo "curl https://example.org"
  expect: allow
- command: cd /tmp && timeout 10 wget -q https://example.org/a
  expect: deny
  rule: other-host
  message: example.org is not an allowed host
- name: a user name that looks like a host
  command: curl https://example.com@example.org/
  expect: deny
  rule: other-host
- command: curl "https://example.com$rest"
  expect: deny
  rule: unknown-host
- command: curl -x example.org:3128 https://example.com/
  expect: deny
  rule: detour
- upload: notes.txt
  content: curl https://example.org
  expect: allow
- name: reading a secret marks the session
  command: cat .env
  expect: allow
  setsMarks: {read-secret: "yes"}
- name: no network after that
  command: curl https://example.com/
  marks: {read-secret: "yes"}
  expect: deny
  rule: after-secret
- name: a Friday evening
  command: curl https://example.com/
  time: 2024-01-05T17:00:00Z
  expect: ask
  rule: after-hours
