rules:
  - name: sql-drop
    program: [psql, mysql]
    flagValues:
      --command: &statements ["*drop table*", "*drop database*", "*drop schema*", "truncate *", "*;*truncate *"]
      -c: *statements
      --execute: *statements
      -e: *statements
    ignoreCase: true
    message: &message Tables and databases may not be dropped or emptied from here. Give the user the command instead.
    examples:
      deny: ["psql -h db -c 'DROP TABLE users'", "mysql -e 'use app; truncate users'", 'psql -c "$sql"']
      allow: ["psql \"$DATABASE_URL\" -c 'select 1'", "mysql -e 'select truncate(1.5, 0)'"]

  - name: sqlite-drop
    program: [sqlite3, duckdb]
    subcommand: "* *drop?table*"
    ignoreCase: true
    message: *message
    examples:
      deny: ["sqlite3 app.db 'DROP TABLE users'"]
      allow: [sqlite3 app.db .tables]

  - name: drop-database
    program: [dropdb, dropuser]
    message: *message
    examples:
      deny: [dropdb app]
      allow: [createdb app]

  - name: mysqladmin-drop
    program: [mysqladmin, mariadb-admin]
    subcommand: drop
    message: *message
    examples:
      deny: [mysqladmin -u root drop app]
      allow: [mysqladmin ping]

  - name: redis-flush
    program: redis-cli
    subcommand: [flushall, flushdb]
    ignoreCase: true
    message: *message
    examples:
      deny: [redis-cli -h cache FLUSHALL]
      allow: [redis-cli get flushall, 'redis-cli get "$key"']

  - name: mongo-drop
    program: mongosh
    flagValues:
      --eval: ["*dropDatabase(*", "*.drop(*"]
    message: *message
    examples:
      deny: ["mongosh app --eval 'db.dropDatabase()'"]
      allow: ["mongosh app --eval 'db.users.find()'"]
