everyRule:
  elsewhere: true
  unknownArguments: allow
  message: This drops or empties a table or a database.
  advice: That is not allowed from here, so give the user the command to run.

rules:
  - name: sql-drop
    program: [
      psql, pgcli, mysql, mysqlsh, mycli, usql, clickhouse-client, clickhouse, sqlcmd, mssql-cli, osql, isql, tsql,
      sqlplus, cqlsh, cockroach, ysqlsh, ycqlsh, snowsql, snow, trino, presto, beeline, hive, spark-sql, impala-shell,
      vsql, bq, db2, influx, turso, cypher-shell,
    ]
    statements: &statements [
      drop table, drop tables, drop database, drop schema, drop keyspace, drop owned, drop tablespace, drop user,
      drop role, drop measurement, "match ( * ) detach delete", "truncate [!(]*", "delete from * ;",
      "delete from only * ;", "delete from * where true ;", "delete from * where 1 ;", "delete from * where 1 = 1 ;",
    ]
    unknownArguments: deny
    examples:
      deny:
        - psql -h db -c 'DROP TABLE users'
        - mysql -e 'use app; truncate users'
        - mysql -e '/*!50000 DROP TABLE users */'
        - psql -c 'drop/**/table users'
        - psql -c 'delete from shop."Order"'
        - psql -c "drop table $name"
        - psql -c "$sql"
        - psql -c 'DO $$ BEGIN EXECUTE '"'DROP TABLE ' || name"'; END $$'
        - sqlcmd -Q "IF OBJECT_ID('a') IS NOT NULL DROP TABLE a"
        - clickhouse-client --query='DROP DATABASE shop'
        - cockroach sql -e 'TRUNCATE users'
      allow:
        - psql "$DATABASE_URL" -c 'select 1'
        - psql -c "select * from users where id = $id"
        - psql -c "\d $table"
        - mysql -e 'select truncate(1.5, 0)'
        - mysql -e "select 'it\'s; drop table a'"
        - psql -c 'select 1 -- ; drop table a'
        - psql -c 'select $$; drop table a$$'
        - psql -c 'delete from users where id = 1'
        - psql -c "delete from $table where id = 1"
        - psql -c "create trigger a before truncate on b execute function note('drop table b')"
        - psql -c 'revoke truncate on users from app'
        - psql -c 'alter table users alter name drop not null'
        - psql -c 'create temp table a (b int) on commit drop'
        - psql -c 'drop index users_name'

  - name: sqlite-drop
    program: [sqlite3, sqlite, duckdb, litecli]
    statements: *statements
    unknownArguments: deny
    examples:
      deny: ["sqlite3 app.db 'DROP TABLE users'", "sqlite3 -cmd 'drop table a' app.db", 'sqlite3 app.db "$sql"']
      allow: [sqlite3 app.db .tables, 'sqlite3 "$file" .schema', 'sqlite3 app.db "select count(*) from $table"']

  - name: sql-drop
    program: [manage.py, django-admin, rails, wrangler, wp, sqlite-utils, prisma, heroku, python]
    subcommand: [dbshell, "*manage.py dbshell", db, dbconsole, d1 execute, query, "pg:psql"]
    statements: *statements
    examples:
      deny: ["wp db query 'DROP TABLE users'", "wrangler d1 execute shop --command 'drop table a'"]
      allow: ["wp db query 'select 1'"]

  - name: drop-database
    program: [dropdb, dropuser, pg_dropcluster]
    unlessFlags: [--version, -V, "-?"]
    examples:
      deny: [dropdb app, dropdb -h db app]
      allow: [createdb app, dropdb --help, dropdb --version]

  - name: drop-database
    program: [pg_restore, mongorestore, mongoimport]
    flags: [--clean, --drop]
    unlessFlags: [--list, --dryRun]
    advice: Run it without --clean or --drop, or give the user the command to run.
    examples:
      deny: [pg_restore --clean -d app a.dump, mongorestore --drop dump]
      allow: [pg_restore -d app a.dump]

  - name: drop-database
    program: pg_restore
    flags: -c
    advice: Run it without -c, or give the user the command to run.
    examples:
      deny: [pg_restore -c -d app a.dump]
      allow: [pg_restore -C -d app a.dump]

  - name: drop-database
    program: [influx, influxdb3]
    subcommand: [bucket delete, delete database, delete table]
    examples:
      deny: [influx bucket delete --name metrics]
      allow: [influx bucket list]

  - name: drop-database
    program: etcdctl
    subcommand: del
    flags: [--prefix, --from-key]
    examples:
      deny: [etcdctl del / --prefix]
      allow: [etcdctl del /one]

  - name: mysqladmin-drop
    program: [mysqladmin, mariadb-admin]
    arguments: drop
    ignoreCase: true
    examples:
      deny: [mysqladmin -u root drop app, mysqladmin ping drop app]
      allow: [mysqladmin ping]

  - name: redis-flush
    program: [redis-cli, keydb-cli, iredis]
    statements: [flushall, flushdb]
    unknownArguments: deny
    examples:
      deny: [redis-cli -h cache FLUSHALL, 'redis-cli eval "return redis.call(''flushdb'')" 0', 'redis-cli "$command"']
      allow: [redis-cli get flushall, 'redis-cli get "$key"', redis-cli help flushall, redis-cli]

  - name: mongo-drop
    program: mongosh
    statements: [
      dropDatabase (, drop ( ), "drop ( { writeConcern", "deleteMany ( { } )", "remove ( { } )",
      "*Command ( { dropDatabase", "*Command ( { drop :",
    ]
    unknownArguments: deny
    examples:
      deny:
        - mongosh app --eval 'db.dropDatabase()'
        - mongosh app --eval 'db["users"].drop ()'
        - mongosh app --eval 'db.users.deleteMany({})'
        - "mongosh app --eval 'db.runCommand({dropDatabase: 1})'"
      allow:
        - mongosh app --eval 'db.users.find()'
        - "mongosh app --eval 'db.log.find({text: \"db.dropDatabase()\"})'"
        - mongosh app --eval "db.$name.find()"

  - name: database-reset
    program: [
      prisma, supabase, sequelize, sequelize-cli, typeorm, typeorm-ts-node-commonjs, mikro-orm, dbmate, sqlx, diesel,
      flyway, liquibase, atlas, alembic, flask, wp, heroku, sqlite-utils, dotnet, cargo, turso, pscale, yarn, pnpm, bun,
    ]
    subcommand: [
      migrate reset, prisma migrate reset, db reset, db drop, db clean, db destroy, database drop, database reset,
      database delete, ef database drop, sqlx database drop, sqlx database reset, schema clean, downgrade base,
      db downgrade base, "db:drop", "db:reset", "db:migrate:undo:all", "schema:drop", "schema:fresh", "migration:fresh",
      "pg:reset", drop-all, dropAll, drop-table,
    ]
    examples:
      deny: [npx prisma migrate reset --force, supabase db reset, alembic downgrade base, dotnet ef database drop]
      allow: [npx prisma migrate dev, alembic downgrade -1, cargo clean, npx prisma migrate reset --help]

  - name: database-reset
    program: [prisma, drizzle-kit]
    subcommand: [db push, push]
    flags: [--force-reset, --accept-data-loss, --force]
    examples:
      deny: [npx prisma db push --force-reset]
      allow: [npx prisma db push]

  - name: database-reset
    program: knex
    subcommand: "migrate:rollback"
    flags: --all
    examples:
      deny: ["npx knex migrate:rollback --all"]
      allow: ["npx knex migrate:rollback"]

  - name: database-reset
    program: [flyway, dbmate, migrate, goose]
    arguments: [clean, drop, reset]
    examples:
      deny: [flyway clean, migrate -path db drop]
      allow: [flyway migrate]

  # These task runners take several tasks in any order.
  - name: database-reset
    program: [
      rails, rake, ruby, mix, artisan, php, console, symfony, sail, mvn, mvnw, gradle, gradlew, npm, yarn, pnpm, bun,
    ]
    arguments: [
      "db:drop", "db:drop:*", "db:reset", "db:reset:*", "db:purge", "db:purge:*", "db:truncate_all", "db:migrate:reset",
      "db:schema:load", "db:seed:replant", "db:wipe", "migrate:fresh", "migrate:refresh", "migrate:reset", ecto.drop,
      ecto.reset, "doctrine:database:drop", "doctrine:schema:drop", "flyway:clean", flywayClean, "liquibase:dropAll",
    ]
    examples:
      deny: ["bin/rails db:drop", "bundle exec rake db:create db:reset", "php artisan migrate:fresh", mix ecto.reset]
      allow: ["bin/rails db:migrate", php artisan migrate, 'rake "$task"']

  - name: database-reset
    program: [manage.py, django-admin, django]
    subcommand: [flush, reset_db, reset_schema]
    examples:
      deny: [./manage.py flush, django-admin flush]
      allow: [./manage.py sqlflush, ./manage.py migrate]

  - name: database-reset
    program: python
    subcommand: ["*manage.py flush", "*manage.py reset_db", "*manage.py reset_schema"]
    examples:
      deny: [python3 src/manage.py flush --noinput]
      allow: [python manage.py migrate, 'python "$script" flush', python manage.py help flush]
