hosts: [localhost, example.com, "*.example.com"]
