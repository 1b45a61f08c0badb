apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxpolicies.sandgate.dev
spec:
  group: sandgate.dev
  scope: Namespaced
  names:
    kind: SandboxPolicy
    listKind: SandboxPolicyList
    plural: sandboxpolicies
    singular: sandboxpolicy
    shortNames: [sbpol]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Revision, type: integer, jsonPath: .metadata.generation}
        - {name: Last good, type: integer, jsonPath: ".status.revisions[0].number"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
        - {name: Order, type: integer, jsonPath: .spec.order, priority: 1}
        - {name: Module, type: string, jsonPath: .spec.module, priority: 1}
      schema:
        openAPIV3Schema:
          description: A policy of the tenant that owns this namespace. It runs after the platform's policies.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 63
                  pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
            spec:
              type: object
              required: [module]
              properties:
                module:
                  description: A built-in's name, or the digest (sha256:...) of a module that the tenant has uploaded.
                  type: string
                  pattern: "^(sha256:[0-9a-f]{64}|[a-z][-a-z0-9]{0,62})$"
                settings:
                  description: Checked against the module's own schema.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                mode:
                  description: With enforce, a denial stops the request. With monitor, it is only recorded.
                  type: string
                  enum: [enforce, monitor, "off"]
                  default: enforce
                order:
                  description: Policies run from the lowest order to the highest, then by name.
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  default: 0
            status:
              type: object
              properties:
                observedGeneration:
                  description: The generation that state and message are about.
                  type: integer
                  format: int64
                state:
                  type: string
                  enum: [Active, Failed]
                message:
                  description: Why the spec does not load.
                  type: string
                revisions:
                  description: The last specs that loaded, the newest first. That one serves while the spec does not load.
                  type: array
                  items:
                    type: object
                    required: [number, time, module]
                    properties:
                      number: {type: integer, format: int64}
                      time: {type: string, format: date-time}
                      module: {type: string}
                      settings: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      mode: {type: string, enum: [enforce, monitor, "off"]}
                      order: {type: integer, minimum: -2147483648, maximum: 2147483647}
