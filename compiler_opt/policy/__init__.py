"""What a policy is, how it answers clang, and the directory that stores it.

The launcher imports this package on every compile. So only `archive`, `encoding`, `network`,
`sites`, `tflite` and `vocabulary` import anything slow, such as NumPy, `typing` or `pathlib`.
"""
