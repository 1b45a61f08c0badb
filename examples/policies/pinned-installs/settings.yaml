exempt: [pip, "@acme/*"]
