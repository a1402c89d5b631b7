# Attaches and mounts a host's volumes with lunctl. A second run changes nothing, and --check says what a run would change.
#
#   ansible-playbook -i inventory volumes.yml
#
# Each host needs the variable lund_volumes:
#
#   lund_volumes:
#     - name: db
#       target: iqn.2026-01.org.example:db
#       portals: [192.0.2.17, 192.0.2.33]
#       lun: 0
#       flags: [--directory, /srv/db, --format, --auto-recover]   # optional; any flags of lunctl attach
#       chap_user: db                                             # optional
#       chap_secret: "{{ vault_db_secret }}"
#     - name: old
#       state: absent
- name: Keep the iSCSI volumes as the inventory says
  hosts: all
  become: true
  gather_facts: false
  vars:
    common_flags: "{{ ['--json'] + (['--dry-run'] if ansible_check_mode else []) }}"
    absent: "{{ lund_volumes | selectattr('state', 'defined') | selectattr('state', 'eq', 'absent') | map(attribute='name') | list }}"
  tasks:
    - name: Detach the volumes that are to be absent
      ansible.builtin.command:
        argv: "{{ ['lunctl', 'detach', '--unmount'] + common_flags + ['--', item] }}"
      loop: "{{ absent }}"
      check_mode: false
      register: result
      changed_when: (result.stdout | from_json).changed | default(false)

    # Without no_log, Ansible would write the secret to the host's journal. The next task shows the errors that it hides.
    - name: Attach the others
      vars:
        volume: "{{ lund_volumes | selectattr('name', 'eq', item) | first }}"
      ansible.builtin.command:
        argv: >-
          {{ ['lunctl', 'attach', '--persistent', '--target', volume.target, '--lun', volume.lun | string]
             + volume.portals | map('regex_replace', '^', '--portal=') | list
             + (['--chap-user', volume.chap_user, '--chap-secret-file', '-'] if volume.chap_user is defined else [])
             + volume.flags | default([]) + common_flags + ['--', item] }}
        stdin: "{{ volume.chap_secret | default(omit) }}"
      loop: "{{ lund_volumes | map(attribute='name') | reject('in', absent) | list }}"
      check_mode: false
      register: result
      changed_when: (result.stdout | from_json).changed | default(false)
      failed_when: false
      no_log: true

    - name: Report the attaches that have failed
      vars:
        errors: "{{ result.results | default([]) | selectattr('rc', 'ne', 0) | map(attribute='stderr') | list }}"
      ansible.builtin.fail:
        msg: "{{ errors }}"
      when: errors | length > 0
