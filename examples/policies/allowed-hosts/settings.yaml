hosts: [localhost, example.com, "*.example.com"]
secrets: [.env]
workingHours: {from: 8, until: 18, utcOffsetMinutes: 60}
