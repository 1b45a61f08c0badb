# Only org=research may use curl. A caller with no org may not.
policies:
  - name: command-filter
    settings:
      rules:
        - name: curl
          program: curl
          unless: {org: research}
          message: Only the research organisation may use curl. Ask the user for the file.
          examples:
            deny: [curl example.com, {command: curl example.com, scope: {org: sales}}]
            allow: [{command: curl example.com, scope: {org: research}}]
