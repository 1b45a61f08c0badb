exempt: [pip, "@acme/*"]
secrets: [.env]
workingHours: {from: 8, until: 18, utcOffsetMinutes: 60}
