rules:
  - name: aws-delete
    program: aws
    subcommand: ["* delete-*", "* batch-delete-*", "* terminate-*", "* purge-*", kms schedule-key-deletion, s3 rm, s3 rb]
    message: &message Cloud resources may not be deleted from here. Give the user the command to run instead.
    examples:
      deny: [aws --region eu-west-1 ec2 terminate-instances --instance-ids i-1, aws s3 rm s3://logs --recursive]
      allow: [aws s3 ls, 'aws s3 cp "$file" s3://logs/delete-me', aws ec2 describe-instances]

  - name: aws-sync-delete
    program: aws
    subcommand: s3 sync
    flags: --delete
    message: This sync would delete objects. Run it without --delete.
    examples:
      deny: [aws s3 sync . s3://site --delete]
      allow: [aws s3 sync . s3://site]

  - name: cloud-delete
    program: [gcloud, az, doctl, eksctl]
    subcommand: [delete, "* delete", "* * delete", "* * * delete", "* * * * delete", "* * delete-batch", storage rm]
    message: *message
    examples:
      deny: [gcloud --project prod compute instances delete web, az group delete -n prod, eksctl delete cluster]
      allow: [gcloud compute instances list, 'gcloud compute instances describe "$name"', az vm list]

  - name: gsutil-delete
    program: gsutil
    subcommand: [rm, rb]
    message: *message
    examples:
      deny: [gsutil -m rm -r gs://logs]
      allow: [gsutil ls gs://logs]

  - name: infrastructure-destroy
    program: [terraform, tofu, terragrunt, pulumi, cdk]
    subcommand: [destroy, run-all destroy, state rm, workspace delete, stack rm]
    message: &plan Infrastructure may not be destroyed from here. Show the user the plan instead.
    examples:
      deny: [terraform -chdir=infra destroy -auto-approve, pulumi destroy --yes]
      allow: [terraform plan -destroy, terraform state list]

  - name: terraform-apply-destroy
    program: [terraform, tofu, terragrunt]
    subcommand: apply
    flags: [-destroy, --destroy]
    message: *plan
    examples:
      deny: [terraform apply -destroy]
      allow: [terraform apply plan.out]

  - name: helm-uninstall
    program: helm
    subcommand: uninstall
    message: Releases may not be uninstalled from here. Give the user the command to run instead.
    examples:
      deny: [helm -n prod uninstall web]
      allow: [helm list]

exceptions:
  # After these verbs, an unknown word is a name.
  - rule: cloud-delete
    subcommand: [
      "* describe", "* * describe", "* * * describe", "* list", "* * list", "* * * list", "* show", "* * show",
      "* create", "* * create", "* * * create", "* deploy", "* * get-*", "* * ssh", config set, storage cp, storage ls,
    ]
