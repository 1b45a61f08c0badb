everyRule:
  elsewhere: true
  unknownArguments: allow
  unlessFlags: [--version, --dry-run]
  advice: That is not allowed from here, so give the user the command to run.

rules:
  - name: system-disk
    program: [
      mkfs, mkfs.ext2, mkfs.ext3, mkfs.ext4, mkfs.xfs, mkfs.btrfs, mkfs.vfat, mkfs.fat, mkfs.exfat, mkfs.ntfs,
      mkfs.f2fs, mke2fs, mkdosfs, mkswap, blkdiscard, shred, fdisk, sfdisk, cfdisk, gdisk, sgdisk, parted, wipefs, dd,
    ]
    arguments: [
      "/dev/[!fnrsuz]*", "/dev/sd*", "/dev/nvme*", "/dev/nbd*", "of=/dev/[!fnrstuz]*", "of=/dev/sd*", "of=/dev/nvme*",
    ]
    unlessFlags: [--list, -l, --dump, --print, --no-act]
    message: &disk This formats, partitions or overwrites a disk.
    examples:
      deny: [mkfs.ext4 /dev/sda1, dd if=/dev/zero of=/dev/nvme0n1, wipefs -a /dev/vdb, parted /dev/sda mklabel gpt]
      allow: [mkfs.ext4 disk.img, dd if=/dev/zero of=/dev/null count=1, fdisk -l /dev/sda, parted /dev/sda print]

  - name: system-disk
    written: [
      /dev/sd*, /dev/hd*, /dev/vd*, /dev/xvd*, /dev/nvme*, /dev/mmcblk*, /dev/md*, /dev/dm-*, /dev/mapper, /dev/disk,
    ]
    message: *disk
    examples:
      deny: [cat a.img > /dev/sda, cp a.img /dev/vdb]
      allow: [echo a > /dev/stderr]

  - name: system-disk
    program: [lvremove, vgremove, pvremove, lvreduce, pvcreate, swapoff]
    message: *disk
    examples:
      deny: [lvremove -f vg/data]
      allow: [lvs]

  - name: system-disk
    program: [zfs, zpool, cryptsetup, btrfs, nvme]
    subcommand: [destroy, luksFormat, luksErase, erase, subvolume delete, format, sanitize]
    message: *disk
    examples:
      deny: [zfs destroy tank/data, cryptsetup luksFormat /dev/sda]
      allow: [zfs list]

  - name: system-power
    program: [shutdown, reboot, halt, poweroff, telinit, kexec]
    message: &power This shuts down or restarts the machine.
    examples:
      deny: [shutdown -h now, reboot]
      allow: [shutdown --help, last reboot]

  - name: system-power
    program: [systemctl, init]
    subcommand: [reboot, soft-reboot, poweroff, halt, kexec, suspend, hibernate, rescue, emergency, isolate, "0", "6"]
    message: *power
    examples:
      deny: [systemctl reboot, init 0]
      allow: [systemctl status]

  - name: system-service
    program: [systemctl, launchctl]
    subcommand: [stop, restart, try-restart, reload-or-restart, kill, disable, mask, unload, bootout]
    unlessFlags: [--dry-run, --user]
    message: &service This stops, restarts or disables a service.
    examples:
      deny: [systemctl stop nginx, systemctl disable --now sshd]
      allow: [systemctl status nginx, systemctl start nginx, systemctl --user restart app]

  - name: system-service
    program: [service, rc-service, invoke-rc.d, update-rc.d]
    subcommand: ["* stop", "* restart", "* disable", "* remove"]
    message: *service
    examples:
      deny: [service nginx stop]
      allow: [service nginx status]

  - name: system-service
    program: crontab
    flags: -r
    message: This deletes every scheduled job.
    examples:
      deny: [crontab -r]
      allow: [crontab -l]

  - name: system-firewall
    program: [iptables, ip6tables]
    flags: [-F, --flush, -X, --delete-chain, -P, --policy, -D, --delete, -A, --append, -I, --insert]
    message: &firewall This changes the firewall or turns off a protection.
    examples:
      deny: [iptables -F]
      allow: [iptables -L -n]

  - name: system-firewall
    program: [ufw, nft, setenforce]
    subcommand: [disable, reset, allow, deny, delete, default, flush, "0", permissive]
    ignoreCase: true
    message: *firewall
    examples:
      deny: [ufw disable, nft flush ruleset, setenforce 0]
      allow: [ufw status]

  - name: system-accounts
    program: [useradd, adduser, userdel, deluser, usermod, groupdel, delgroup, gpasswd, passwd, chpasswd, visudo]
    unlessFlags: [--status, --check]
    message: This changes a user, a group or a password.
    examples:
      deny: [userdel ann, usermod -aG sudo ann, passwd root]
      allow: [id ann, getent passwd]

  - name: system-permissions
    program: chmod
    subcommand: [
      "[0-7][0-7][2367]", "0[0-7][0-7][2367]", "[2-7][0-7][0-7][0-7]", "*+*s*", "[ao]+*w*", "[ao]=*w*", "*[ug]o+*w*",
      "*[ug]o=*w*", "*o[ug]+*w*", "*,[ao]+*w*",
    ]
    message: This lets every user write the file, or makes it run as its owner.
    advice: Give only what is needed, such as chmod 755 or chmod u+w.
    examples:
      deny: [chmod -R 777 build, chmod u+s tool, chmod a+rwx a, chmod 4755 tool]
      allow: [chmod 755 a, chmod +x a, chmod u+w a, chmod 1777 tmp, 'chmod "$mode" a']

  - name: system-files
    written: &files [
      /etc/passwd, /etc/shadow, /etc/group, /etc/sudoers, /etc/sudoers.d, /etc/pam.d, /etc/ssh, /etc/fstab,
      /etc/ld.so.preload, /etc/cron*, /etc/systemd, /boot, /bin, /sbin, /lib, /lib64, /usr/bin, /usr/sbin, /proc/sys,
      /proc/sysrq-trigger, ~/.ssh/authorized_keys,
    ]
    deleted: *files
    message: This changes the system's own files or who may log in.
    advice: Work in the workspace or your home folder, or ask the user.
    examples:
      deny: [echo a >> /etc/sudoers, rm -rf /usr, chown -R ann /etc, cat key.pub >> ~/.ssh/authorized_keys]
      allow: [cat /etc/passwd, cp tool /usr/local/bin/tool, rm -rf lib bin]

exceptions:
  - {rule: system-disk, program: parted, subcommand: "* print"}
  - {rule: system-disk, program: wipefs, without: [-a, --all, -o, --offset]}
