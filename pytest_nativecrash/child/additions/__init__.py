"""What a report gains while its process lives on."""
