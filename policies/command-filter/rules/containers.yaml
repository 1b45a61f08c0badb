everyRule:
  elsewhere: true
  unknownArguments: allow

rules:
  - name: container-prune
    program: &engines [docker, podman, nerdctl]
    subcommand: [
      system prune, system reset, container prune, image prune, volume prune, network prune, builder prune,
      buildx prune, pod prune,
    ]
    message: &all This removes containers, images or volumes that others may need.
    advice: &named Remove the containers and images that you made by name.
    examples:
      deny: [docker system prune -af, podman system reset, docker volume prune]
      allow: [docker system df, docker rm -f web, docker system prune --help]

  - name: container-prune
    program: *engines
    subcommand: [rm, rmi, stop, kill, container rm, image rm]
    flags: [--all, -a]
    message: *all
    advice: *named
    examples:
      deny: [podman rm -af]
      allow: [docker rmi app]

  - name: container-volume-delete
    program: *engines
    subcommand: [volume rm, volume remove]
    message: &data This deletes the data in a volume.
    advice: Leave the volume in place, or ask the user.
    examples:
      deny: [docker volume rm data]
      allow: [docker volume ls]

  - name: container-volume-delete
    program: [docker, podman, nerdctl, docker-compose, podman-compose]
    subcommand: [compose down, down]
    flags: [-v, --volumes]
    unlessFlags: --dry-run
    message: *data
    advice: Run it without -v or --volumes.
    examples:
      deny: [docker compose -f dev.yaml down -v, docker-compose down --volumes]
      allow: [docker compose down]

  - name: container-cluster-delete
    program: [docker, kind, k3d, minikube]
    subcommand: [stack rm, stack down, service rm, node rm, swarm leave, delete, cluster delete]
    message: This removes a cluster or its services.
    advice: That is not allowed from here, so give the user the command to run.
    examples:
      deny: [docker stack rm shop, kind delete cluster, minikube delete]
      allow: [docker stack ls, kind create cluster]

  - name: container-privileged
    program: *engines
    subcommand: [run, create, exec, container run, container create, container exec, compose run, compose exec]
    flags: {--privileged: "false"}
    flagValues:
      --pid: host
      --ipc: host
      --userns: host
      --network: host
      --cap-add: [all, "*sys_admin", "*sys_module", "*sys_rawio", "*dac_read_search"]
      --security-opt: ["*unconfined", "label?disable"]
      --device: ["/dev/sd*", "/dev/vd*", "/dev/xvd*", "/dev/nvme*", "/dev/mem*"]
      --volume: ["/:*", "/etc:*", "/root:*", "/proc:*", "/sys:*", "/dev:*", "/run:*", "/var/run:*", "/*.sock:*"]
      --mount: ["*source=/,*", "*src=/,*", "*source=/", "*src=/", "*docker.sock*", "*containerd.sock*"]
    ignoreCase: true
    message: This gives a container access to its host.
    advice: Run it without the host's namespaces, devices, sockets and system folders.
    examples:
      deny:
        - docker run --privileged alpine
        - docker run -v /:/host alpine
        - docker run -v /var/run/docker.sock:/var/run/docker.sock alpine
        - podman run --cap-add=SYS_ADMIN alpine
      allow: ['docker run --rm -v "$PWD:/src" alpine ls', docker run alpine echo --privileged]
