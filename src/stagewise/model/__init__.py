"""What a fitted model is: its schema, its frozen trees and its file."""
